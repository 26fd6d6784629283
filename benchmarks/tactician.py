"""With each deck that ships: the tactician's score against a script, and its use of each card.

python -m benchmarks.tactician --games 100
"""

import argparse
from collections import Counter
from typing import NamedTuple

import royalelearn as rl
from royalelearn.config import decks
from royalelearn.rollout.env.cards import game_name


class Record(NamedTuple):
    score: float
    shares: dict[str, float]
    """Each card's share of the plays."""
    presses: float
    """Of ability buttons, in a battle."""


def measure(deck, games, rival="patient", **settings):
    """Both hold the deck."""
    result = rl.evaluate("tactician", rival, games, settings={"env.deck": deck} | settings)
    layout, plays, presses = result.match.layout, Counter(), 0
    for game in result.games:
        for _, action, card in game.episode.sides[game.seat].plays.tolist():
            if action < layout.actions.first_button:
                plays[game_name(layout.cards[card])] += 1
            else:
                presses += 1
    held = [card.removeprefix("Evo ").removeprefix("Hero ") for card in decks.shipped()[deck].cards]
    shares = {card: plays[card] / plays.total() for card in held}
    return Record(result.score, shares, presses / len(result.games))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", type=int, default=100)
    parser.add_argument("--rival", default="patient")
    options = parser.parse_args()
    print(f"{'deck':20} score  presses  least played")
    for name in decks.shipped():
        score, shares, presses = measure(name, options.games, options.rival)
        least = min(shares, key=shares.get)
        print(f"{name:20} {score:5.2f}  {presses:7.1f}  {shares[least]:5.1%} {least}", flush=True)
