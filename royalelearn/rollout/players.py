"""A player as a match sees it: how it observes, under what rules it learned, and its decks."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from royalelearn import advice
from royalelearn.batch import Actor, Valuation
from royalelearn.config import decks
from royalelearn.config.experiment import Deck, EnvConfig
from royalelearn.errors import refuse_if
from royalelearn.layout import Layout
from royalelearn.rollout.bot import refuse_renumbered
from royalelearn.rollout.env import building, dealing
from royalelearn.rollout.env.internals import rules_of
from royalelearn.rollout.env.recipe import for_playing
from royalelearn.state import SavedBot
from royalelearn.tree import Array

__all__ = ["Player", "of_bot", "of_env", "refuse_other_rules"]

_FEW_DECKS = 2


class Player(NamedTuple):
    """A bot or a script. One of our scripts needs nothing but its name."""

    name: str
    env: EnvConfig | None = None
    layout: Layout | None = None
    build_env: Callable[[], Any] | None = None
    rules: dict[str, Any] | None = None
    """The `env.` settings that all players of one battle must share."""
    decks: tuple[Deck, ...] = ()
    """What it holds in turn. Empty if it plays any deck."""
    is_told: bool = False
    """Whether the user chose those decks for this match."""
    copies: bool = False
    """Whether it was told to hold whatever its opponent holds."""
    actor: Actor | None = None
    odds: Array | None = None
    temperature: float = 1.0
    valuation: Valuation | None = None
    """Of a bot that looks ahead."""
    opponent: Any = None
    """The object, for an opponent that has no name to be imported by."""

    @property
    def knows_only_mirrors(self) -> bool:
        """Whether it has only ever met its own one deck."""
        return len(self.decks) == 1 and self.env is not None and self.env.opponent_decks == "same"

    def sees_as(self, other: "Player") -> bool:
        """Whether it can play on the other's observation and actions."""
        ours, theirs = (
            (p.env.factory, p.build_env, p.env.obs_builder, p.env.action_parser, p.layout.form)
            if p.env and p.layout
            else p.name
            for p in (self, other)
        )
        return ours == theirs


def of_env(
    name: str, config: EnvConfig, layout: Layout, build_env: Callable[[], Any] | None = None
) -> Player:
    """The player that training on this env makes, as yet without weights."""
    config = config if build_env else for_playing(config)
    env = building.make_env(config, build_env, layout, engine=building.spare_engine())
    refuse_renumbered(env, layout)
    rules = rules_of(env)
    if isinstance(env.state_mutator, dealing.FieldDealer):
        return Player(name, config, layout, build_env, rules, decks.field(env.state_mutator.field))
    dealt = dealing.decks_dealt(env.state_mutator, env.engine.cards())
    return Player(name, config, layout, build_env, rules, dealt if len(dealt) <= _FEW_DECKS else ())


def of_bot(name: str, saved: SavedBot, build_env: Callable[[], Any] | None = None) -> Player:
    """A saved bot as a player."""
    player = of_env(name, saved.env, saved.layout, build_env)
    return player._replace(actor=replace(saved.actor, layout=saved.layout), odds=saved.odds)


def refuse_other_rules(players: Sequence[Player], chosen: Sequence[str] = ()) -> None:
    """One engine has one set of rules. `chosen` are the settings that the user has made for it."""
    ruled = [(player.name, player.rules) for player in players if player.rules]
    differing = [
        key
        for key in (ruled[0][1] if ruled else ())
        if f"env.{key}" not in chosen and len({rules[key] for _, rules in ruled}) > 1
    ]
    refuse_if(
        (
            f"env.{key} is {' and '.join(f'{rules[key]!r} for {name}' for name, rules in ruled)}. "
            f"In a match, choose one, as with {advice.setting(f'env.{key}', ruled[0][1][key])}"
            for key in differing
        ),
        "These players learned under different rules",
    )
