"""All that we use of royalegym beyond its documented interface.

`pyproject.toml` bounds royalegym at the newest version that these were tested with. A run also
checks at start-up that our masks are the stock ones, and that skipping builds changes nothing.
"""

from typing import Any

from royalegym import ClashParallelEnv, ObsBuilder, TileActionParser
from royalegym.env import component_config, engine_build_digest, tower_hp_frac
from royalegym.obs import RAGE_BUFF, SLOW_BUFF
from royalegym.protocol import BattleState
from royalegym.rust_engine import (
    build_digest,
    client_overrides,
    embedded_card_table,
    engine_cards_json_path,
)

__all__ = [
    "RAGE_BUFF",
    "SLOW_BUFF",
    "build_digest",
    "card_table",
    "client_overrides",
    "command_delay",
    "component_config",
    "engine_build_digest",
    "is_capped",
    "mask_entries",
    "mask_spaces",
    "plays_closed",
    "remember",
    "rules_of",
    "tower_hp_frac",
]

_OLDER_CLIENT = "15.535.29"

mask_entries, mask_spaces = ObsBuilder._mask_entries, ObsBuilder._mask_space_entries


def card_table() -> str:
    """The engine's whole card table, as JSON."""
    return embedded_card_table() or engine_cards_json_path()[0].read_text(encoding="utf-8")


def command_delay(engine: Any) -> tuple[int, ...]:
    """Blue's and red's, in ticks."""
    return tuple(getattr(engine, "command_delay_ticks", (0, 0)))


def rules_of(env: ClashParallelEnv) -> dict[str, Any]:
    """The `env.` keys that both players of a battle share, as this env has them.

    Whether that client makes the same engine is for the caller to check.
    """
    engine = env.engine
    is_changed = hasattr(engine, "config") and engine.config().get("calibration_overrides")
    return {
        "client": _OLDER_CLIENT if is_changed else "",
        "decision_ms": env.decision_ms,
        "command_delay_ticks": command_delay(engine)[0],
    }


def is_capped(env: ClashParallelEnv) -> bool:
    """Whether the start of this battle set a limit on its ticks."""
    return env._max_ticks is not None


def plays_closed(parser: TileActionParser, state: BattleState) -> bool:
    """Whether the rules allow nobody to play just now."""
    rules = parser.oracle.rules
    return state.game_over or state.tick < rules.deploy_lockout_ticks or rules.plays_stopped(state)


def remember(builder: Any, state: BattleState, team: int) -> None:
    """Move the memory of a stock builder on, as a build would."""
    builder.memory[team].observe(state, team, builder.presses, builder.runs)
    if builder.card_status:
        builder.enemy_forms[team].see(state, team, builder.memory[team])
