"""The real gate and ratings on simulated games: python -m benchmarks.ladder_simulation"""

from itertools import count

import numpy as np
from scipy.stats import binom

from royalelearn.batch import SCRIPTED, Actor, Battle, Episode, Side
from royalelearn.config.experiment import Experiment, GateConfig, NetConfig
from royalelearn.kernels import gate, ladder, sprt
from royalelearn.state import Counters
from royalelearn.tree import FrozenMap

CONFIG = GateConfig()
PAIRS_AT_ONCE = 5
"""As in a default iteration on two cores, so the test overshoots its bounds as it does there."""


def duel(elo, rng, at_once=PAIRS_AT_ONCE):
    scores = []
    while (passed := sprt.decide(scores, CONFIG)[0]) is None:
        scores += list(rng.binomial(2, sprt.expected_score(elo), at_once) / 2)
    return passed, len(scores)


def error_rates(trials, rng, at_once=PAIRS_AT_ONCE):
    passes = [
        np.mean([duel(elo, rng, at_once)[0] for _ in range(trials)])
        for elo in (CONFIG.elo_low, CONFIG.elo_high)
    ]
    return passes[0], 1 - passes[1]


def mean_pairs(trials, rng):
    return np.mean([duel(elo, rng)[1] for elo in np.linspace(0, 2 * CONFIG.elo_high, trials)])


def fixed_size_pairs():
    """The fewest pairs for which some threshold on wins has both error rates."""
    low, high = sprt.expected_score(CONFIG.elo_low), sprt.expected_score(CONFIG.elo_high)
    for pairs in count(1):
        threshold = binom.ppf(1 - CONFIG.false_pass, 2 * pairs, low)
        if binom.cdf(threshold, 2 * pairs, high) <= CONFIG.false_fail:
            return pairs
    raise AssertionError


def side(score):
    facts = dict.fromkeys(
        ("crowns", "tower_health", "leak_steps", "choices", "illegal", "reward"), 0
    )
    return Side(score=score, reward_terms=FrozenMap(), plays=np.zeros((0, 3)), **facts)


def climb(standings, config, actor, gates, strength, rng):
    """Run the ladder's own kernel for some gates. `strength(name)` is a player's true Elo."""
    for iteration in count(1):
        if standings.frozen > gates and standings.gate.candidate.name == f"snap:v{gates}":
            return standings
        episodes = []
        for opponent, seed in gate.wanted(standings.gate, PAIRS_AT_ONCE):
            name, deal = standings.gate.candidate.name, rng.normal(0, 50)  # a deal favours one seat
            for blue, red in ((name, opponent), (opponent, name)):
                chance = sprt.expected_score(strength(blue) - strength(red) + deal)
                draws = 0.2 * chance * (1 - chance)
                score = rng.choice(
                    [0, 0.5, 1], p=[1 - chance - draws / 2, draws, chance - draws / 2]
                )
                battle = Battle(ordinal=0, seed=seed, players=(blue, red), purpose="gate")
                episodes.append(
                    Episode(
                        battle=battle,
                        steps=1,
                        ticks=1,
                        truncated=False,
                        sides=(side(score), side(1 - score)),
                    )
                )
        counters = Counters(
            iteration=iteration, env_steps=iteration * config.ladder.candidate_every_env_steps
        )
        standings = ladder.step(standings, episodes, actor, counters, config)
    raise AssertionError


def coverage(runs, rng, gates=10):
    """How often the 95% interval of a gap to the pinned anchor or the champion holds the truth."""
    config, actor, hits = (
        Experiment(),
        Actor(net=NetConfig(), frame_stack=1, weights=FrozenMap()),
        [],
    )
    for _ in range(runs):
        truth = {
            f"snap:v{at}": elo for at, elo in enumerate(np.cumsum(rng.uniform(-20, 140, gates + 1)))
        }
        truth |= {f"{SCRIPTED}patient": 0.0, f"{SCRIPTED}tactician": 400.0}
        standings = climb(
            ladder.init(actor, [], config.ladder), config, actor, gates, truth.get, rng
        )
        ratings = standings.ratings
        misses = ratings.elo - [truth[name] for name in ratings.players]
        for against, errors in (
            (ladder.pinned(config.ladder), ratings.error),
            (standings.champion, ratings.error_to_champion),
        ):
            at = ratings.players.index(against)
            hits += list(np.delete(abs(misses - misses[at]) <= sprt.Z * errors, at))
    return np.mean(hits)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for at_once in (PAIRS_AT_ONCE, 1):
        passes, fails = error_rates(4000, rng, at_once)
        print(f"{at_once} pairs at once: false passes {passes:.1%}, false fails {fails:.1%}")
    pairs, fixed = mean_pairs(2000, rng), fixed_size_pairs()
    print(f"{pairs:.1f} pairs against {fixed} for a fixed-size test: {pairs / fixed:.2f}")
    print(f"coverage {coverage(200, rng):.1%}")
