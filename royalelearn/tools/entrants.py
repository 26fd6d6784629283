"""Whatever is named as a player, and the decks that each side of a match holds."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from royalelearn import names
from royalelearn.batch import MATCH_TEMPERATURE, SCRIPTED, script_of
from royalelearn.config import Config, decks, override
from royalelearn.config.experiment import SCRIPTS, UNNAMED, Component, Deck, EnvConfig
from royalelearn.errors import Refusal, nearest
from royalelearn.paths import expanded
from royalelearn.rollout import players
from royalelearn.rollout.bot import Bot, checked_temperature, valuation_used
from royalelearn.rollout.env import building, dealing
from royalelearn.rollout.players import Player
from royalelearn.rollout.user_code import Parcel
from royalelearn.state import State
from royalelearn.storage import bots
from royalelearn.storage.trust import Imports
from royalelearn.tree import digest

__all__ = ["entrant", "holding", "with_decks"]

_STOCK = EnvConfig(obs_builder=Component(name="SpatialObsBuilder"))


def entrant(
    given: Any,
    imports: Imports = (),
    temperature: float | None = None,
    lookahead: bool | None = None,
) -> Player:
    """A state, a bot, a folder, a snapshot, a script, `module:Class` or opponent, as a player.

    One that has no name is called by a hash, so that the order of naming changes nothing.
    """
    if isinstance(given, str) and (player := _script(given)):
        return player
    if isinstance(given, Bot):
        saved, usual = given.saved, 0.0 if given.greedy else given.temperature
        name = f"bot {digest((saved, usual, given.lookahead))[:6]}"
        player = players.of_bot(name, saved, given.build_env)
        if lookahead is None and not given.lookahead:
            lookahead = False
    elif isinstance(given, State | str | PathLike):
        saved, usual = bots.read_bot(given, imports), MATCH_TEMPERATURE
        name = f"state {digest(saved)[:6]}" if isinstance(given, State) else str(given)
        player = players.of_bot(name, saved)
    else:
        opponent = given() if isinstance(given, type) else given
        mark = digest(Parcel([opponent], []).key)[:6]
        return _opponent(f"{type(opponent).__name__} {mark}", opponent)
    chosen = usual if temperature is None else checked_temperature(temperature)
    valuation = valuation_used(saved, lookahead, temperature)
    return player._replace(temperature=chosen, valuation=valuation)


def _script(text: str) -> Player | None:
    """The script or opponent that a text names, or None if it names something stored."""
    path, script = expanded(text), script_of(text)
    if text in SCRIPTS and not any(path.glob("*.json")):
        return Player(SCRIPTED + text)
    if script and (script in SCRIPTS or names.module_of(script)):
        return Player(text)
    if path.exists() or bots.SNAPSHOT.fullmatch(text):
        return None
    if names.module_of(text):
        return _opponent(text, names.resolve(text, object)())
    if script or text.isidentifier():
        typed = script or text
        raise Refusal(f"There is no folder or script {typed!r}{nearest(typed, SCRIPTS)}")
    return None


def _opponent(name: str, opponent: Any) -> Player:
    """It observes as on its `make_env()` if it has one, and otherwise as on royalegym's own."""
    if not callable(getattr(opponent, "act", None)):
        raise Refusal(f"{name} cannot play: it has no act(obs, mask, rng)")
    build_env = getattr(opponent, "make_env", None)
    env = EnvConfig(factory=UNNAMED) if build_env else _STOCK
    return Player(f"{SCRIPTED}<{name}>", env, build_env=build_env, opponent=opponent)


def holding(player: Player, given: Any) -> Player:
    """The player with the decks of `--deck` or `--against` in place of its own."""
    if given is None:
        return player
    env = override(Config(), {"env.opponent_decks": given}).experiment.env
    env = dealing.spelled(env, building.spare_engine()("").cards())
    return player._replace(
        decks=decks.opponents(env), is_told=True, copies=env.opponent_decks == "same"
    )


def with_decks(pair: Sequence[Player], env: EnvConfig, settings: Mapping[str, Any]) -> list[Player]:
    """Each with the decks that it holds in turn, or with none if `env` is to deal them."""
    one, other = pair
    if "env.opponent_decks" in settings and not other.is_told:
        other = holding(other, settings["env.opponent_decks"])
    if settings.keys() & {*decks.DECK_KEYS, "env.state_mutator", "env.factory"}:
        mine, theirs = (each.decks if each.is_told else () for each in (one, other))
    else:
        mine, theirs = _held(one, other, env), _held(other, one, env)
    return [
        one._replace(decks=theirs if one.copies else mine),
        other._replace(decks=mine if other.copies else theirs),
    ]


def _held(player: Player, opponent: Player, env: EnvConfig) -> tuple[Deck, ...]:
    if player.is_told or len(player.decks) == 1:
        return player.decks
    opponents_own = () if opponent.is_told else opponent.decks
    if opponents_own and opponent.knows_only_mirrors:
        return opponents_own
    if player.decks:
        return player.decks
    if env.state_mutator or (env.factory and not env.obs_builder):  # a deal of the user's own
        return opponents_own
    if opponent.env and not player.actor and decks.opponents(opponent.env):
        return decks.opponents(opponent.env)
    return opponents_own if len(opponents_own) > 1 else decks.field("field")
