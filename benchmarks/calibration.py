"""How often the moments that a review calls 70 to 80% are won, and so on for each tenth.

python -m benchmarks.calibration RUN [--opponent RUN:champion] [--games 200]
"""

import argparse

import numpy as np

import royalelearn as rl
from royalelearn.tools.battle.review import review


def moments(result):
    """The chance that was called at each choice, and the score that came of it."""
    env, bot = result.match.make_env(), result.match.players[0]
    for game in result.games:
        thoughts = review(result.match, game.episode, bot, game.seat, game.seat, env)["thoughts"]
        yield from ((thought["chance"], game.score) for thought in thoughts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--opponent")
    parser.add_argument("--games", type=int, default=200)
    options = parser.parse_args()
    opponent = options.opponent or f"{options.run}:champion"
    result = rl.evaluate(options.run, opponent, options.games, seed=1)
    called, score = np.array(list(moments(result))).T
    print(result)
    for tenth in range(10):
        if (among := np.minimum(9, called // 0.1) == tenth).any():
            print(f"from {tenth / 10:.0%}: {among.sum():6} moments, won {score[among].mean():.1%}")
