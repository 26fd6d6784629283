"""With each deck that ships: the tactician's score against a script, and its use of each card.

python -m benchmarks.tactician --games 100
"""

import argparse
import json
from collections import Counter
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from royalelearn.config.experiment import Component, EnvConfig
from royalelearn.rollout.env.building import make_env
from royalelearn.rollout.env.wrapper import BattleEnv
from royalelearn.rollout.opponents.scripts import seat_script
from royalelearn.tree import build

FIELDS = json.loads(files("royalelearn.rollout.env").joinpath("decks.json").read_text("utf-8"))
DECKS = FIELDS["field"] | FIELDS["modern"]


class Record(NamedTuple):
    score: float
    shares: dict[str, float]
    """Each card's share of the plays."""
    presses: float
    """Of ability buttons, in a battle."""


def arena_of(deck):
    """Both seats hold the deck, and have ability buttons."""

    def marked(prefix):
        return tuple(card.removeprefix(prefix) for card in deck if card.startswith(prefix))

    config = EnvConfig(
        deck=tuple(card.removeprefix("Evo ").removeprefix("Hero ") for card in deck),
        evolved=marked("Evo "),
        heroes=marked("Hero "),
        action_parser=build(
            {"name": "CachedTileParser", "args": {"ability_buttons": True}}, Component
        ),
    )
    return BattleEnv(make_env(config), skips_builds=True)


def measure(deck, games, rival="patient"):
    """Each deal is played twice, once with the tactician in each seat."""
    arena, plays, presses, points = arena_of(deck), Counter(), 0, 0.0
    env = arena.env
    slots, height, width = env.action_parser.mask_plane_shape()
    for game in range(games):
        arena.reset(seed=game // 2, gamma=1.0)
        ours, rng = game % 2, np.random.default_rng(game // 2)
        names = ["tactician" if seat == ours else rival for seat in (0, 1)]
        scripts = [seat_script(name, arena, seat, rng, {}) for seat, name in enumerate(names)]
        while env.agents:
            actions = [script(arena.mask(seat)[1:].any()) for seat, script in enumerate(scripts)]
            assert arena.mask(ours)[actions[ours]]
            slot = (actions[ours] - 1) // (height * width)
            if slot >= slots:
                presses += 1
            elif slot >= 0:
                plays[env.battle_state.players[ours].hand[slot]] += 1
            arena.step(*actions)
        winner = env.battle_state.winner
        points += 1 if winner == ours else 0 if winner == 1 - ours else 0.5
    cards, held = env.engine.cards(), env.battle_state.players[0].deck
    shares = {cards[card].name: plays[card] / plays.total() for card in held}
    return Record(points / games, shares, presses / games)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", type=int, default=100)
    parser.add_argument("--rival", default="patient")
    options = parser.parse_args()
    print(f"{'deck':20} score  presses  least played")
    for name, deck in DECKS.items():
        score, shares, presses = measure(deck, options.games, options.rival)
        least = min(shares, key=shares.get)
        print(f"{name:20} {score:5.2f}  {presses:7.1f}  {shares[least]:5.1%} {least}", flush=True)
