"""Setting up games outside a run: who plays, on what env, and with which decks."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple

from msgspec.structs import replace

from royalelearn import names
from royalelearn.batch import MATCH_TEMPERATURE, SCRIPTED, Battle, Episode, Plan, script_of
from royalelearn.config import Code, Config, Experiment, Runtime, decks, keys, override
from royalelearn.config.experiment import SCRIPTS, UNNAMED, Component, Deck, EnvConfig
from royalelearn.errors import Refusal, nearest, refuse_if
from royalelearn.kernels.rng import battle_seed
from royalelearn.kernels.seating import tables
from royalelearn.layout import Layout
from royalelearn.paths import expanded
from royalelearn.rollout import players
from royalelearn.rollout.bot import Bot, checked_temperature
from royalelearn.rollout.collect import collect
from royalelearn.rollout.env import building, dealing, fingerprint, guests
from royalelearn.rollout.players import Player
from royalelearn.rollout.user_code import Parcel
from royalelearn.run.create import refuse_env_keys
from royalelearn.state import State
from royalelearn.storage import bots
from royalelearn.storage.trust import Imports
from royalelearn.tree import FrozenMap, digest, with_value

__all__ = ["Match", "arrange", "entrant", "holding", "in_order", "plan", "play", "schedule"]

_TABLE_SIZE = 10
"""Fixed, so that a result does not depend on the number of workers."""
_READ = (
    *("env.", "rollout.max_decisions", "rollout.workers", "rollout.executor"),
    *("rollout.ray_address", "rollout.hang_seconds"),
)
"""The keys that a match reads."""
_OF_SEEING = {"env.obs_builder", "env.action_parser", "env.factory"}
_STOCK = EnvConfig(obs_builder=Component(name="SpatialObsBuilder"))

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
        return {
            name: EnvConfig(action_parser=env.action_parser) if env.action_parser else env
            for name, env in self.guests.items()
            if env.action_parser or ":" in env.factory
        }

    def make_env(self) -> Any:
        """A fresh env of the match."""
        config = self.config
        return building.make_env(config.experiment.env, config.runtime.code.build_env, self.layout)


def entrant(given: Any, imports: Imports = (), temperature: float | None = None) -> Player:
    """A state, a bot, a folder, a snapshot, a script, `module:Class` or opponent, as a player."""
    if isinstance(given, str) and (player := _named(given)):
        return player
    if isinstance(given, Bot):
        player = players.of_bot(f"bot {digest(given.saved)[:6]}", given.saved, given.build_env)
        usual = 0.0 if given.greedy else given.temperature
        player = player._replace(name=f"{player.name} at {usual:g}")
    elif isinstance(given, State | str | PathLike):
        saved, usual = bots.read_bot(given, imports), MATCH_TEMPERATURE
        player = players.of_bot(
            f"state {digest(saved)[:6]}" if isinstance(given, State) else str(given), saved
        )
    else:
        opponent = given() if isinstance(given, type) else given
        return _opponent(
            f"<{type(opponent).__name__} {digest(Parcel([opponent], []).key)[:6]}>", opponent
        )
    return player._replace(
        temperature=usual if temperature is None else checked_temperature(temperature)
    )


def _named(text: str) -> Player | None:
    """The script or opponent that a text names, or None if it names a folder."""
    is_stored = expanded(text).exists() or expanded(text.partition(":")[0] or ".").is_dir()
    script = script_of(text) or (
        text in SCRIPTS and not any(expanded(text).glob("*.json")) and text
    )
    if script and (script in SCRIPTS or names.module_of(script)):
        return Player(SCRIPTED + script)
    if names.module_of(text) and not (bots.SNAPSHOT.fullmatch(text) or expanded(text).exists()):
        return _opponent(f"<{text}>", names.resolve(text, object)())
    if script or (text.isidentifier() and not is_stored):
        raise Refusal(
            f"There is no folder or script {script or text!r}{nearest(script or text, SCRIPTS)}"
        )
    return None


def _opponent(name: str, opponent: Any) -> Player:
    """It observes as on its `make_env()` if it has one, and otherwise as on royalegym's own."""
    if not callable(getattr(opponent, "act", None)):
        raise Refusal(f"{name[1:-1]} cannot play: it has no act(obs, mask, rng)")
    build_env = getattr(opponent, "make_env", None)
    env = EnvConfig(factory=UNNAMED) if build_env else _STOCK
    return Player(SCRIPTED + name, env, build_env=build_env, opponent=opponent)


def holding(player: Player, given: Any) -> Player:
    """The player with the decks of `--deck` or `--against` in place of its own."""
    if given is None:
        return player
    env = override(Config(), {"env.opponent_decks": given}).experiment.env
    env = dealing.spelled(env, building.spare_engine()("").cards())
    return player._replace(decks=decks.opponents(env), is_told=True)


def arrange(entrants: Sequence[Player], settings: Mapping[str, Any]) -> Match:
    """The env for these players. It is the bots' own if they have one in common."""
    settings = keys.dotted(settings)
    unread = (key for key in settings if not key.startswith(_READ) or "reward" in key)
    refuse_if(
        filter(keys.settings(Config()).__contains__, unread), "A match does not read these settings"
    )
    players.refuse_other_rules(entrants, list(settings))
    trained = sorted((each for each in entrants if each.actor), key=lambda each: each.name)
    host = _host(trained)
    assert host.env
    if host.build_env:
        refuse_env_keys(settings)
    objects = {script_of(each.name) or "": each.opponent for each in entrants if each.opponent}
    objects |= {
        guests.function_key(each.name): each.build_env for each in entrants if each.build_env
    }
    runtime = Runtime(code=Code(build_env=host.build_env, opponents=objects))
    env = replace(host.env, opponent_decks="same")
    config = override(Config(experiment=Experiment(env=env), runtime=runtime), settings)

    # The env is told of every deck that will be dealt, so that it has the buttons for them.
    entrants = _with_decks(entrants, config.experiment.env, settings)
    env, dealt = config.experiment.env, [deck for each in entrants for deck in each.decks]
    unnamed = dict.fromkeys(
        Deck(cards=deck.cards) if deck.cards else decks.RANDOM for deck in dealt
    )
    env = replace(env, opponent_decks=tuple(unnamed) or "same")
    if dealt and len(set(by_seat := decks.by_seat(env))) > 1:
        env = replace(env, deck=by_seat[0], evolved=(), heroes=())
    built = building.make_env(
        env, host.build_env, host.layout, adds_buttons=True, engine=building.spare_engine()
    )
    layout = fingerprint.describe(built)
    host = host._replace(env=env, layout=layout)

    apart = {each.name: each.env for each in entrants if each.env and not each.sees_as(host)}
    for each in trained:
        if each.layout and (_OF_SEEING & settings.keys() or each.name not in apart):
            bots.refuse_other_layout(each.layout, layout, f"{each.name} cannot play in this env")
            apart.pop(each.name, None)
    return Match(with_value(config, "experiment.env", env), layout, entrants, FrozenMap(apart))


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


def _with_decks(
    entrants: Sequence[Player], env: EnvConfig, settings: Mapping[str, Any]
) -> list[Player]:
    """Each with the decks that it holds in turn, or with none if the env is to deal them."""
    one, other = entrants
    if "env.opponent_decks" in settings and not other.is_told:
        other = holding(other, settings["env.opponent_decks"])
    if settings.keys() & {*decks.DECK_KEYS, "env.state_mutator", "env.factory"}:
        return [each if each.is_told else each._replace(decks=()) for each in (one, other)]

    def held(player: Player, opponent: Player) -> tuple[Deck, ...]:
        if player.is_told and not player.decks:  # "same"
            return held(opponent._replace(is_told=False), player._replace(is_told=False))
        if len(player.decks) == 1 or player.is_told:
            return player.decks
        if opponent.knows_only_mirrors and not opponent.is_told:
            return opponent.decks
        if player.decks:
            return player.decks
        if env.state_mutator or (env.factory and not env.obs_builder):  # a deal of the user's own
            return opponent.decks if opponent.actor and not opponent.is_told else ()
        trained_against = decks.opponents(opponent.env) if opponent.env and not player.actor else ()
        return (
            trained_against
            or (len(opponent.decks) > 1 and not opponent.is_told and opponent.decks)
            or decks.field("field")
        )

    return [one._replace(decks=held(one, other)), other._replace(decks=held(other, one))]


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
        held = mine[place], theirs[(place + lap + (mine == theirs)) % len(theirs)]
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
        guests=match.guests,
    )
