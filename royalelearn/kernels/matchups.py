"""Which decks each battle is played with. Those that beat the user's deck come up more often."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from royalelearn.batch import LIVE, Battle, Episode
from royalelearn.config import decks
from royalelearn.config.experiment import Deck, EnvConfig, Experiment
from royalelearn.kernels.matchmaker import pool_weights
from royalelearn.kernels.rng import stream
from royalelearn.state import Matchups, State
from royalelearn.tree import Array

__all__ = ["deal", "own_seats", "step", "weights"]

_GAMES_A_DECK = 50
"""How many results are remembered, for each opposing deck."""
_EDGE_RATE = 0.005


def own_seats(battle: Battle, env: EnvConfig) -> list[int]:
    """The learning seats that hold the user's deck, or one of them if there are many."""
    has_many = env.deck in decks.FIELDS
    return [at for at in (0, 1) if battle.learns(at) and (has_many or not battle.decks[at])]


def step(matchups: Matchups, episodes: Sequence[Episode], env: EnvConfig) -> Matchups:
    """Remember how the user's deck did in these training battles."""
    remembered, met, edge = _GAMES_A_DECK * len(decks.opponents(env)), [], matchups.edge
    for episode in episodes:
        for seat in own_seats(episode.battle, env):
            if opposing := episode.battle.decks[1 - seat]:
                met.append((opposing.name, episode.sides[seat].score))
            if opposing and episode.battle.learns(1 - seat) and not episode.battle.decks[seat]:
                edge += _EDGE_RATE * (episode.sides[seat].score - edge)
    recent = (*matchups.recent, *met)[-remembered:] if remembered else ()
    return Matchups(recent=recent, edge=edge)


def weights(matchups: Matchups, config: Experiment) -> Array:
    """The chance of each opposing deck in a training battle: its weight times its priority."""
    field = decks.opponents(config.env)
    priority = pool_weights([deck.name for deck in field], matchups.recent, config.ladder)
    chances = priority * [deck.weight for deck in field]
    return chances / chances.sum()  # type: ignore[no-any-return]


def deal(state: State, battles: Sequence[Battle]) -> list[Battle]:
    """The battles with their decks, which follow from each one's seed.

    The live policy holds the user's deck. Between frozen players the decks stay in their seats, so
    that over a pair each player holds each, and the luck of the matchup cancels. A seed bot that
    knows one deck keeps it, and meets the user's.
    """
    env, kept = state.config.env, {each.name: each.deck for each in state.ladder.snapshots}
    own_decks = decks.field(str(env.deck)) if env.deck in decks.FIELDS else ()
    field = decks.opponents(env)
    usual = np.array([deck.weight for deck in field]) / (sum(deck.weight for deck in field) or 1)
    prioritised = weights(state.matchups, state.config) if field else usual

    def dealt(battle: Battle) -> tuple[Deck | None, Deck | None]:
        rng, (blue, red) = stream(battle.seed, "decks"), battle.players
        own = own_decks[rng.integers(len(own_decks))] if own_decks else None
        if kept.get(blue) or kept.get(red):
            return kept.get(blue) or own, kept.get(red) or own
        chances = prioritised if battle.purpose == "train" else usual
        other = field[rng.choice(len(field), p=chances)] if field else own
        own_seat = (
            battle.players.index(LIVE) if (blue == LIVE) != (red == LIVE) else rng.integers(2)
        )
        return (other, own) if own_seat else (own, other)

    return [replace(battle, decks=dealt(battle)) for battle in battles]
