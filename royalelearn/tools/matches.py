"""Setting up games outside a run: the env that two players share, and their games."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from royalelearn.batch import SCRIPTED, Battle, Episode, Plan
from royalelearn.config import Code, Config, Experiment, Runtime, decks, keys, override
from royalelearn.config.experiment import Deck, EnvConfig
from royalelearn.errors import refuse_if
from royalelearn.kernels.rng import battle_seed
from royalelearn.kernels.seating import tables
from royalelearn.layout import Layout
from royalelearn.rollout import players
from royalelearn.rollout.collect import collect
from royalelearn.rollout.env import building, fingerprint, guests
from royalelearn.rollout.players import Player
from royalelearn.run.create import refuse_env_keys
from royalelearn.storage import bots
from royalelearn.tools.entrants import with_decks
from royalelearn.tree import FrozenMap, digest, with_value

__all__ = ["Match", "arrange", "in_order", "plan", "play", "schedule"]

_TABLE_SIZE = 10
"""Fixed, so that a result does not depend on the number of workers."""
_READ = (
    *("env.", "rollout.max_decisions", "rollout.workers", "rollout.executor"),
    *("rollout.ray_address", "rollout.hang_seconds"),
)
"""The keys that a match reads."""
_OF_SEEING = {"env.obs_builder", "env.action_parser", "env.factory"}

type _Decks = tuple[Deck | None, ...]


class Match(NamedTuple):
    """An env, and the players that meet in it."""

    config: Config
    layout: Layout
    players: Sequence[Player] = ()
    guests: FrozenMap[EnvConfig] = FrozenMap()

    @property
    def parsers(self) -> dict[str, EnvConfig]:
        """Of each guest's env, what a replay needs: that which turns its actions into taps."""
        # Random decks give a parser its ability buttons.
        return {
            name: env
            if ":" in env.factory
            else EnvConfig(action_parser=env.action_parser, opponent_decks="random")
            for name, env in self.guests.items()
        }

    def make_env(self) -> Any:
        """A fresh env of the match."""
        config = self.config
        return building.make_env(config.experiment.env, config.runtime.code.build_env, self.layout)


def arrange(entrants: Sequence[Player], settings: Mapping[str, Any]) -> Match:
    """The env for two players. It is the bots' own if they have one in common."""
    settings = keys.dotted(settings)
    known = settings.keys() & keys.settings(Config()).keys()
    unread = sorted(key for key in known if not key.startswith(_READ) or "reward" in key)
    refuse_if(unread, "A match does not read these settings")
    players.refuse_other_rules(entrants, list(settings))
    trained = sorted((each for each in entrants if each.actor), key=lambda each: each.name)
    host = _host(trained)
    config = _config(host, entrants, settings)
    entrants = with_decks(entrants, config.experiment.env, settings)

    env, engine = _told_of_decks(config.experiment.env, entrants), building.spare_engine()
    built = building.make_env(env, host.build_env, host.layout, adds_buttons=True, engine=engine)
    layout = fingerprint.describe(built)
    host = host._replace(env=env, layout=layout)

    apart = {each.name: each.env for each in entrants if each.env and not each.sees_as(host)}
    for each in trained if _OF_SEEING & settings.keys() else ():  # the user chose how all observe
        assert each.layout
        bots.refuse_other_layout(each.layout, layout, f"{each.name} cannot play in this env")
        apart.pop(each.name, None)
    return Match(with_value(config, "experiment.env", env), layout, entrants, FrozenMap(apart))


def _config(host: Player, entrants: Sequence[Player], settings: Mapping[str, Any]) -> Config:
    if host.build_env:
        refuse_env_keys(settings)
    objects = {}
    for each in entrants:
        if each.opponent is not None:
            objects[each.name.removeprefix(SCRIPTED)] = each.opponent
        if each.build_env:
            objects[guests.function_key(each.name)] = each.build_env
    runtime = Runtime(code=Code(build_env=host.build_env, opponents=objects))
    env = replace(host.env or EnvConfig(), opponent_decks="same")
    return override(Config(experiment=Experiment(env=env), runtime=runtime), settings)


def _told_of_decks(env: EnvConfig, entrants: Sequence[Player]) -> EnvConfig:
    """The env knows of every deck that will be dealt, so that it has the buttons for them."""
    held = dict.fromkeys(deck.cards for each in entrants for deck in each.decks)
    if held and len(set(by_seat := decks.by_seat(env))) > 1:
        env = replace(env, deck=by_seat[0], evolved=(), heroes=())
    dealt = tuple(Deck(cards=cards) if cards else decks.RANDOM for cards in held)
    return replace(env, opponent_decks=dealt or "same")


def _host(trained: Sequence[Player]) -> Player:
    def as_played(player: Player) -> EnvConfig:
        assert player.env
        usual = EnvConfig()
        return replace(player.env, reward=usual.reward, reward_fn=None, opponent_decks="same")

    if not trained:
        return Player("", EnvConfig())
    first = trained[0]
    if all(as_played(each) == as_played(first) and each.sees_as(first) for each in trained):
        return max(trained, key=lambda each: each.layout.actions.size if each.layout else 0)
    return Player("", EnvConfig(**first.rules or {}))


def in_order(entrants: Sequence[Player]) -> list[Player]:
    """The players as they sit in a pair's first game, whichever of them was named first."""
    return sorted(entrants, key=lambda each: (each.name, digest(each.decks)))


def schedule(match: Match, pairs: int, seed: int, first: int = 0) -> list[Battle]:
    """Pairs of games on one seed, with the seats swapped. They do not depend on who is named first.

    Players with the same decks hold each side of a matchup once. Otherwise decks go with players.
    """
    one, other = in_order(match.players)
    mine: _Decks = one.decks or (None,)
    theirs: _Decks = other.decks or (None,)
    battles: list[Battle] = []
    for at in range(pairs):
        lap, place = divmod(at, len(mine))
        shift = 0 if one.copies or other.copies else lap + (mine == theirs)
        held = mine[place], theirs[(place + shift) % len(theirs)]
        games = (
            ((one.name, other.name), held),
            ((other.name, one.name), held if mine == theirs else held[::-1]),
        )
        for names_by_seat, decks_by_seat in games:
            battles.append(
                Battle(
                    ordinal=first + len(battles),
                    seed=battle_seed(seed, "eval", at),
                    players=names_by_seat,
                    purpose="eval",
                    decks=(decks_by_seat[0], decks_by_seat[1]),
                )
            )
    return battles


def play(match: Match, battles: Sequence[Battle]) -> tuple[Episode, ...]:
    """Play games through the very function that plays training's battles."""
    return collect(plan(match, battles), match.config.runtime).episodes


def plan(match: Match, battles: Sequence[Battle], table_size: int = _TABLE_SIZE) -> Plan:
    """These games as a plan for `collect`."""
    experiment = match.config.experiment
    return Plan(
        iteration=0,
        env=experiment.env,
        layout=match.layout,
        actors=FrozenMap({each.name: each.actor for each in match.players if each.actor}),
        tables=tables(battles, table_size),
        gamma=1.0,
        max_decisions=experiment.rollout.max_decisions,
        temperatures=FrozenMap({each.name: each.temperature for each in match.players}),
        lookaheads=FrozenMap({p.name: p.valuation for p in match.players if p.valuation}),
        guests=match.guests,
        long_waits=experiment.max_wait > 1 and all(each.purpose == "gate" for each in battles),
    )
