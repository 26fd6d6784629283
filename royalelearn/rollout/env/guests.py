"""A guest is a player whose observation or actions are not those of the env that it plays in."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from royalelearn.config.experiment import EnvConfig
from royalelearn.layout import Layout
from royalelearn.rollout.env.building import make_env
from royalelearn.rollout.env.internals import command_delay
from royalelearn.rollout.env.wrapper import BattleEnv, View

__all__ = ["function_key", "replaying", "view"]


def function_key(player: str) -> str:
    """Where among `Code.opponents` the function that builds a guest's env travels."""
    return f"env of {player}"


def view(
    host: BattleEnv, config: EnvConfig, layout: Layout | None, function: Callable[[], Any] | None
) -> View:
    """The builder and parser of the guest's own env, on the host's engine."""
    engine = host.env.engine
    delay = command_delay(engine)
    env = make_env(
        replace(config, command_delay_ticks=delay[0]), function, layout, engine=lambda _: engine
    )
    builder: Any = env.obs_builder
    if env.engine is not engine:
        env.action_parser.bind(engine)
        builder.bind(engine, env.action_parser)
        builder.command_delay = delay
    return View(builder, env.action_parser, skips=bool(layout and layout.skips_builds))


def replaying(
    host: BattleEnv, players: Sequence[str], envs: Mapping[str, EnvConfig]
) -> list[View | None]:
    """For `BattleEnv.seat`: a view for each player in `envs`, to take its recorded actions."""
    return [view(host, envs[name], None, None) if name in envs else None for name in players]
