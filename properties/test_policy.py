"""The distribution over actions, and the default network."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from msgspec.structs import replace

from royalelearn import packed
from royalelearn.kernels.plan import live_actor
from royalelearn.layout import DETAIL_COLUMNS, MASK, UNIT_COLUMNS, UNIT_GRID, Actions
from royalelearn.nets import distribution
from royalelearn.nets.network import Output
from royalelearn.nets.ops import NumpyOps
from royalelearn.nets.policy import Policy
from royalelearn.nets.torch_ops import TorchOps
from royalelearn.tree import FrozenMap
from tests.support import on_the_engine, smoke_batch, smoke_state

ACTIONS = Actions(slots=2, height=2, width=2, buttons=2)
ROWS, OPS = 3, NumpyOps()


@st.composite
def situations(draw, largest):
    logits = st.floats(-largest, largest, width=32)
    options, tiles = (
        draw(hnp.arrays(np.float32, shape, elements=logits)) for shape in ((ROWS, 5), (ROWS, 2, 4))
    )
    mask = draw(hnp.arrays(bool, (ROWS, ACTIONS.size))).astype(np.int8)
    mask[~mask.any(1), 0] = 1
    return Output(options, np.zeros(ROWS), lambda rows, slots: tiles[rows, slots]), mask


uniforms = hnp.arrays(float, (ROWS, 2), elements=st.floats(0, 1, exclude_max=True))


@given(situations(2.0**100), uniforms, st.sampled_from([0, 1]))
def test_no_illegal_action_is_ever_sampled(situation, numbers, temperature):
    output, mask = situation
    action, log_prob = distribution.sample(OPS, output, mask, numbers, ACTIONS, temperature)
    assert mask[np.arange(ROWS), action].all()
    assert np.isfinite(log_prob).all()


@given(situations(8), uniforms)
def test_sampling_judging_and_the_flat_distribution_agree(situation, numbers):
    output, mask = situation
    chances = distribution.probabilities(OPS, output, mask, ACTIONS)
    assert chances.sum(1) == pytest.approx(1, abs=1e-5)
    assert ((chances > 0) == mask).all()
    action, log_prob = distribution.sample(OPS, output, mask, numbers, ACTIONS)
    assert log_prob == pytest.approx(np.log(chances[np.arange(ROWS), action]), abs=1e-4)
    assert log_prob == pytest.approx(
        distribution.likelihoods(OPS, output, mask, action, ACTIONS)[0], abs=1e-4
    )


@given(situations(2))
@on_the_engine(10)
def test_actions_are_sampled_as_often_as_their_probabilities_say(situation):
    (output, mask), draws = situation, 20_000
    many = Output(
        output.options[[0] * draws], None, lambda rows, slots: output.place(0 * rows, slots)
    )
    numbers = np.random.default_rng(0).random((draws, 2))
    action, _ = distribution.sample(OPS, many, mask[[0] * draws], numbers, ACTIONS)
    chances = distribution.probabilities(OPS, output, mask, ACTIONS)[0]
    assert np.bincount(action, minlength=ACTIONS.size) / draws == pytest.approx(chances, abs=0.015)


def random_actor(seed):
    actor, rng = live_actor(smoke_state(0)), np.random.default_rng(seed)
    weights = {
        name: rng.normal(0, 0.3, w.shape).astype(np.float32) for name, w in actor.weights.items()
    }
    return replace(actor, weights=FrozenMap(weights))


@cache
def observations():
    return packed.unpack(smoke_batch(3).rows.obs, smoke_state(0).layout)


@given(st.integers(0, 1000))
@on_the_engine(5)
def test_the_network_is_the_same_on_numpy_and_on_torch(seed):
    layout = smoke_state(0).layout
    ours, theirs = (Policy(random_actor(seed), layout, ops) for ops in (NumpyOps(), TorchOps()))
    assert np.allclose(
        ours.probabilities([observations()]), theirs.probabilities([observations()]), atol=1e-5
    )


@given(st.integers(0, 1000))
@on_the_engine(5)
def test_the_policy_of_a_mirrored_board_is_the_mirrored_policy(seed):
    layout, x = smoke_state(0).layout, UNIT_COLUMNS.index("x")
    obs = {key: value.copy() for key, value in observations().items()}
    obs["units"][:, :, x] |= 1  # the middle line belongs to the right lane
    obs["vector"] += np.random.default_rng(seed).random(obs["vector"].shape, np.float32)

    def flipped(by_action):
        tiles = by_action[:, 1:].reshape(-1, 4, 32, 18)[..., ::-1]
        return np.concatenate([by_action[:, :1], tiles.reshape(len(tiles), -1)], 1)

    mirror = {key: value.copy() for key, value in obs.items()} | {MASK: flipped(obs[MASK])}
    mirror["units"][:, :, x] = 18 * UNIT_GRID - obs["units"][:, :, x]
    mirror["details"][:, :, DETAIL_COLUMNS.index("aim_x")] *= -1
    for king, _ in (layout.fields["own_tower_hp"], layout.fields["enemy_tower_hp"]):
        mirror["vector"][:, [king + 1, king + 2]] = obs["vector"][:, [king + 2, king + 1]]
    policy = Policy(random_actor(seed), layout)
    assert np.allclose(
        policy.probabilities([mirror]), flipped(policy.probabilities([obs])), atol=1e-5
    )


@given(st.integers(0, 40))
@on_the_engine(5)
def test_a_row_does_not_depend_on_the_others_in_its_pass(at):
    policy = Policy(random_actor(at), smoke_state(0).layout)
    alone = policy.probabilities([{key: value[[at]] for key, value in observations().items()}])
    assert np.allclose(alone[0], policy.probabilities([observations()])[at], atol=1e-5)
