"""The fast rollout is the plain one, wherever and in whatever order it runs."""

from copy import copy
from functools import cache

import numpy as np
import pytest
import royalegym as rg
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec.structs import replace
from royalegym.protocol import mirror_state

import royalelearn as rl
from royalelearn import packed
from royalelearn.batch import Battle
from royalelearn.config.experiment import EnvConfig
from royalelearn.kernels.seating import tables
from royalelearn.layout import MASK
from royalelearn.rollout.env import building
from royalelearn.rollout.env.reward import ShapedReward
from tests.support import INLINE, on_the_engine, play, smoke, smoke_batch, smoke_state

seeds = st.integers(0, 2**31)
BUILDERS = {
    "ours": {},
    "spatial": {"obs_builder": {"name": "SpatialObsBuilder"}},
    "card status": {
        "obs_builder": {
            "name": "SpatialObsBuilder",
            "args": {"card_status": True, "enemy_queue": True},
        }
    },
    "entities": {"obs_builder": {"name": "EntityListObsBuilder"}},
}


@cache
def whole_battles(builder, deck):
    env = BUILDERS[builder] | ({"deck": deck} if deck else {})
    changes = {
        "env": env,
        "rollout": {"battles": 2, "max_decisions": 1000, "max_wait": 1},
        "ladder.evaluation_share": 0,
    }
    return rl.init(smoke(changes | {"ladder.mix": {"pool": 0, "scripted": 0}}))


@pytest.mark.parametrize(
    ("builder", "deck"), [("ours", None), *((name, "random") for name in BUILDERS)]
)
@given(seeds)
@on_the_engine(1)
def test_the_rollout_equals_the_stock_vector_env_on_the_same_seeds_and_actions(builder, deck, seed):
    state = rl.with_value(whole_battles(builder, deck), "config.master_seed", seed)
    assert state.layout.skips_builds
    batch = play(state)
    rows, take = batch.rows, packed.taker(batch.rows.obs)
    plain = rl.with_value(state.config.env, "action_parser", {"name": "TileActionParser"})
    stock = rg.ClashSelfPlayVecEnv(1, lambda: building.make_env(plain), viser=None)
    stock.envs[0].reward_fn.set_gamma(batch.gamma)
    for episode in batch.episodes:
        ours = rows.battle == episode.battle.ordinal
        row_at = {(rows.decision[at], rows.seat[at]): at for at in np.flatnonzero(ours)}
        (obs, _), paid, latest = (
            stock.reset(seed=episode.battle.seed),
            np.zeros(len(rows) + 1),
            [-1, -1],
        )
        for decision in range(episode.steps):
            actions = [0, 0]
            for seat in (0, 1):
                assert ((decision, seat) in row_at) == obs[MASK][seat, 1:].any()
                if (at := row_at.get((decision, seat))) is not None:
                    for key, value in packed.unpack(take(np.array([at])), state.layout).items():
                        assert value.tobytes() == obs[key][seat].tobytes(), key
                    actions[seat], latest[seat] = rows.action[at], at
            obs, rewards, terminated, _, _ = stock.step(actions)
            np.add.at(paid, latest, rewards)
            assert terminated[0] == (decision == episode.steps - 1)
        assert rows.undiscounted[ours] == pytest.approx(paid[:-1][ours], abs=1e-5)


class Shuffled:
    """An executor that plays tables in a given order."""

    failures = 0

    def __init__(self, random):
        self.random = random

    def map(self, function, items):
        results = {
            at: function(items[at]) for at in self.random.sample(range(len(items)), len(items))
        }
        return [results[at] for at in range(len(items))]


@given(st.randoms(use_true_random=True), st.integers(0, 3))
@on_the_engine(4)
def test_the_batch_is_the_same_in_any_order_of_tables(random, iteration):
    state = rl.with_value(smoke_state(iteration), "config.rollout.battles", 7)
    assert play(state, replace(INLINE, code=rl.config.Code(executor=Shuffled(random)))) == play(
        state
    )


@pytest.mark.parametrize("workers", [1, 2, 3])
def test_the_batch_is_the_same_for_any_number_of_workers(workers):
    runtime = smoke({"rollout.executor": "process", "rollout.workers": workers}).runtime
    state = rl.with_value(smoke_state(2), "config.rollout.battles", 7)
    assert not rl.diff(play(state, runtime), play(state))
    assert not rl.diff(play(smoke_state(3), runtime), smoke_batch(3))


@cache
def env_of(**settings):
    return building.make_env(EnvConfig(**settings))


def random_battle(env, seed):
    player, rng = rg.RandomLegalOpponent(0.6), np.random.default_rng(seed)
    obs, _ = env.reset(seed=seed)
    while env.agents:
        obs, rewards, *_ = env.step({seat: player.act(o, o[MASK], rng) for seat, o in obs.items()})
        yield obs, rewards


AWKWARD = ("Rage", "Mirror", "Cannon", "Tesla", "Miner", "GoblinDrill", "Heal", "RageBarbarian")
HUTS = ("Xbow", "Mortar", "GoblinHut", "Elixir Collector", "Tombstone", "Log", "HogRider", "Arrows")


@pytest.mark.parametrize(
    "settings",
    [
        {"deck": "random"},
        {"deck": AWKWARD},
        {"deck": HUTS},
        {"heroes": ("Knight", "Giant")},
        {"command_delay_ticks": 25},
    ],
)
@given(seeds)
@on_the_engine(5)
def test_cached_masks_equal_royalegyms(settings, seed):
    env = env_of(**settings)
    stock = rg.TileActionParser(ability_buttons=env.action_parser.ability_buttons)
    stock.bind(env.engine)
    for obs, _ in random_battle(env, seed):
        for team, seat in enumerate(obs):
            assert (obs[seat][MASK] == stock.action_mask(env.battle_state, team)).all()


MISCOUNTED = ("ElixirGolem", "Elixir Collector", "MergeMaiden")
"""Cards that give elixir, or whose price follows the bar. royalegym's counter models neither."""


@given(seeds)
@example(0)
@example(4)  # MergeMaiden
@example(41)  # ElixirGolem
@on_the_engine(2)
def test_our_observation_shows_the_enemy_elixir_that_a_player_counts_and_treats_seats_alike(seed):
    """The enemy's elixir is always the bar that the enemy sees. It is also royalegym's count,
    unless that has declared itself inexact after a card that it cannot follow."""
    env, counter = env_of(deck="random"), rg.SpatialObsBuilder()
    counter.bind(env.engine, env.action_parser)
    env.reset(seed=seed)
    counter.reset(env.battle_state)
    mirror = copy(env.obs_builder)
    mirror.reset(mirror_state(env.engine.arena(), env.battle_state))
    cards, fields, seen = env.engine.cards(), counter.vector_offsets(), set()
    for obs, _ in random_battle(env, seed):
        state, ours = env.battle_state, obs["red"]
        seen |= {cards[result.card_id].name for result in env.last_results}
        shown = ours["vector"][env.obs_builder.vector_offsets()["enemy_elixir"]]
        assert shown == counter.build(state, 0, obs["blue"][MASK])["vector"][fields["own_elixir"]]
        if shown != counter.build(state, 1, ours[MASK])["vector"][fields["enemy_elixir"]]:
            assert not counter.counts_are_exact(1)
            assert any(name.startswith(MISCOUNTED) for name in seen)
        assert env.observation_space("red").contains(ours)
        swapped = mirror.build(mirror_state(env.engine.arena(), state), 0, ours[MASK])
        assert all((swapped[key] == ours[key]).all() for key in ours)


@given(seeds, st.floats(0.9, 1))
@on_the_engine(3)
def test_shaping_adds_nothing_to_the_discounted_return_of_a_whole_battle(seed, gamma):
    reward = ShapedReward(win=0, damage=0, crowns=1, towers=1, elixir=1)
    reward.set_gamma(gamma)
    env = env_of(decision_ms=500)
    env.reward_fn = reward
    reward.bind(env.engine)
    paid = np.array([list(rewards.values()) for _, rewards in random_battle(env, seed)])
    assert abs(paid).max() > 0.1
    assert (paid.sum(1) == 0).all()
    assert gamma ** np.arange(len(paid)) @ paid[:, 0] == pytest.approx(0, abs=1e-9)


@given(
    st.lists(
        st.sampled_from(["live", "snap:v1", "snap:v2", "scripted:push"]), min_size=1, max_size=60
    ),
    st.integers(1, 13),
)
def test_every_battle_sits_at_one_table_and_tables_are_of_nearly_one_size(opponents, size):
    battles = [
        Battle(ordinal=at, seed=0, players=("live", name)) for at, name in enumerate(opponents)
    ]
    dealt = tables(battles, size)
    assert sorted(battle.ordinal for table in dealt for battle in table) == list(
        range(len(battles))
    )
    assert len(dealt) == -(-len(battles) // size)
    assert max(map(len, dealt)) <= min(size, min(map(len, dealt)) + 1)
