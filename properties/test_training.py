"""The whole loop learns."""

import numpy as np
import pytest
import royalegym as rg

import royalelearn as rl
from tests.support import advance, play, smoke

BACK_ROWS = 5


class AtTheBack(rg.RewardFunction):
    """Pays 1 for a card put in the seat's own back rows, and charges 1 for any other."""

    def bind(self, engine):
        self.arena = engine.arena()

    def get_reward(self, team, prev, state, results):
        ys = [self.arena.height - r.y if team else r.y for r in results if r.team == team]
        return sum(1.0 if y < BACK_ROWS * self.arena.subtile else -1.0 for y in ys)


def share_at_the_back(state):
    actions, taken = state.layout.actions, play(state).rows.action
    return np.mean((taken[taken > 0] - 1) % actions.cells // actions.width < BACK_ROWS)


@pytest.mark.parametrize("overlap", [False, True])
def test_a_toy_task_is_learned_in_seconds(overlap):
    """Paid only for playing in its back rows, a new policy soon puts most of its cards there."""
    task = {
        "env.reward_fn": {"name": "properties.test_training:AtTheBack"},
        "env.decision_ms": 3000,
        "rollout": {"max_decisions": 20, "table_size": 4, "overlap": overlap},
        "ppo": {"learning_rate": 0.02, "gamma": 0.5},
        "ladder.candidate_every_env_steps": 0,
        "ladder.mix": {"pool": 0, "scripted": 0},
    }
    state = rl.init(smoke(task))
    assert share_at_the_back(state) < 0.45
    assert share_at_the_back(advance(state, 28)) > 0.8


def against_patient(state, games=48):
    """The mean score, and the mean lead in crowns."""
    for path, value in {
        "rollout.overlap": False,
        "rollout.battles": games,
        "ladder.mix.mirror": 0.0,
        "ladder.mix.pool": 0.0,
        "ladder.scripted_opponents": ["patient"],
    }.items():
        state = rl.with_value(state, f"config.{path}", value)
    episodes = play(state).episodes
    sides = [e.sides if e.battle.players[0] == "live" else e.sides[::-1] for e in episodes]
    return np.mean([(own.score, own.crowns - other.crowns) for own, other in sides], axis=0)


@pytest.mark.slow
def test_real_training_beats_patient():
    """With the default network, reward and update, a few hundred battles have the policy beat
    `patient` in nine games of ten, and by more. An untrained one already wins about seven."""
    changes = {"rollout.battles": 16, "ppo.threads": 1, "ladder.candidate_every_env_steps": 0}
    state = rl.init(rl.config.override(rl.config.profile("default"), changes))
    (_, first_lead), (score, lead) = against_patient(state), against_patient(advance(state, 40))
    assert score >= 0.9 and lead > first_lead + 0.5
