"""Training against the field, beside the same matchups dealt by royalegym's own mutators.

python -m benchmarks.dealing [--rounds 4]
"""

import argparse
import time

import royalelearn as rl
from royalelearn.config import decks
from royalelearn.rollout.env import building
from royalelearn.rollout.env.cards import read_deck

OWN = "hog-cycle"
SELF_PLAY = {
    "rollout": {"executor": "inline", "battles": 16},
    "ladder": {"mix": {"pool": 0, "scripted": 0}, "candidate_every_env_steps": 0},
    "ppo.learning_rate": 0,  # so that both sides go on playing alike
}


def stock_mutator():
    cards = building.spare_engine()("").cards()
    names = {
        d.name: [card.name for card, _ in read_deck(d.cards, cards)] for d in decks.field("field")
    }
    pairs = [[names[OWN], other][::way] for other in names.values() for way in (1, -1)]
    each = [[{"name": "DefaultStateMutator", "args": {"decks": pair}}, 1] for pair in pairs]
    return {"name": "WeightedStateMutator", "args": {"mutators": each}}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=6)
    rounds = parser.parse_args().rounds
    sides = {
        "--deck": decks.of_flags(OWN, None) | {"ladder.pfsp_floor": 1},
        "stock mutator": {"env.state_mutator": stock_mutator()},
    }
    configs = {n: rl.config.override(rl.config.Config(), SELF_PLAY | s) for n, s in sides.items()}
    states = {name: rl.init(config) for name, config in configs.items()}
    totals = {name: [0, 0.0] for name in sides}
    for turn in range(1 + rounds):
        for name, state in states.items():
            short = rl.with_value(state, "config.rollout.max_decisions", 1)
            rl.collect(rl.plan(short), configs[name])  # builds the envs, off the clock
            began = time.process_time()
            states[name] = rl.step(state, rl.collect(rl.plan(state), configs[name]))
            if turn:
                totals[name][0] += states[name].counters.env_steps - state.counters.env_steps
                totals[name][1] += time.process_time() - began
    ours, theirs = (steps / seconds for steps, seconds in totals.values())
    print(f"env steps a CPU second: {ours:.0f} against {theirs:.0f}, which is {ours / theirs:.2f}")
