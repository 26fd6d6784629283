"""A bot that looks ahead imagines the battle that it sees, and makes the play that pays most."""

import pickle

import numpy as np
import pytest
import royalegym as rg
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from royalegym.protocol import ShuffleMode

import royalelearn as rl
from properties.test_rollout import env_of, random_battle
from royalelearn import packed
from royalelearn.config.experiment import EnvConfig
from royalelearn.layout import MASK, SPELL_KIND, Actions
from royalelearn.nets.policy import Policy
from royalelearn.rollout.bot import Bot
from royalelearn.rollout.env.building import make_env
from royalelearn.rollout.env.imagining import Imagination
from royalelearn.rollout.lookahead import Lookahead, candidates
from royalelearn.storage import bots
from tests.support import advance, on_the_engine, smoke, smoke_state

seeds = st.integers(0, 2**31)
PLAIN = ("Knight", "Archer", "Giant", "Minions", "Cannon", "Zap", "GoblinGiant", "Valkyrie")


@given(seeds)
@on_the_engine(2)
def test_an_imagined_battle_looks_as_the_real_one_does(seed):
    """From either seat: hand, cycles, elixir, towers, clock, and each unit's place and health."""
    imagination, compared = Imagination(make_env(EnvConfig())), 0

    def units(obs):
        rows = obs["units"].tolist()
        return sorted((r[1], *r[3:8]) for r in rows if 0 < r[0] < SPELL_KIND and r[6] > 200)

    fields = imagination.env.obs_builder.vector_offsets()
    del fields["king_active"]  # the engine wakes a king for a fallen tower, and not for his wounds
    for obs, _ in list(random_battle(env_of(deck=PLAIN), seed))[:-1:3]:
        for seen in (each for each in obs.values() if each["hand"].all()):
            imagined = imagination.observe(imagination.begin(imagination.setup(seen), seen))
            for key, at in fields.items():
                assert imagined["vector"][at] == pytest.approx(seen["vector"][at], abs=1e-6), key
            assert imagined["hand"].tolist() == seen["hand"].tolist()
            assert imagined["cycles"].tolist() == seen["cycles"].tolist()
            assert np.count_nonzero(imagined["units"][:, 6]) == np.count_nonzero(
                seen["units"][:, 6]
            )
            real = np.array(units(seen))
            for unit in units(imagined):
                nearest = abs(real - unit).max(1).min()
                assert nearest <= 17  # a quarter of a tile, for one that stood at the water's edge
                compared += 1
    assert compared > 100


def test_a_plays_value_is_the_reward_that_the_env_pays_and_the_critics_view_of_what_follows():
    state = rl.with_value(smoke_state(3), "config.env.reward.damage", 0.0)
    saved = bots.bot_of(state)
    policy, env = Policy(saved.actor, saved.layout), Bot(saved).make_env()
    gamma = 0.992 + 0.006 * state.counters.env_steps / 1_500_000
    env.reward_fn.set_gamma(gamma)
    deck = [card.card_id for card in env.engine.cards() if card.name in PLAIN]
    setup = rg.MatchSetup([deck, deck], ShuffleMode.NONE, start_tick=400, elixir_milli=[9000, 4000])
    obs = env.reset(seed=0, options={"setup": setup})[0]["blue"]
    tried, wanted = [0, *np.flatnonzero(obs[MASK])[1::200].tolist()], []
    for action in tried:
        env.reset(seed=0, options={"setup": setup})
        steps = [env.step({"blue": each}) for each in [action] + [0] * 11]
        paid = sum(gamma**at * step[1]["blue"] for at, step in enumerate(steps))
        (value,) = policy.forward([packed.stack([steps[-1][0]["blue"]], saved.layout)]).value
        wanted.append(paid / state.scaler.variance**0.5 + gamma**12 * value)
    found = Lookahead(policy, saved.valuation).values(setup, obs, tried)
    assert found == pytest.approx(wanted, abs=1e-4) and np.ptp(wanted) > 0.01


@given(seeds, st.floats(0.02, 1))
def test_candidates_are_legal_and_apart_and_hold_each_cards_likeliest_tile(seed, density):
    actions, rng = Actions(slots=4, height=6, width=5, buttons=1), np.random.default_rng(seed)
    chances, mask = rng.random(actions.size), rng.random(actions.size) < density
    found = candidates(chances, mask.astype(np.int8), actions)

    def touch(one, other):
        (slot, y, x), (same, v, u) = (np.unravel_index(a - 1, (4, 6, 5)) for a in (one, other))
        return slot == same and max(abs(y - v), abs(x - u)) <= 1

    legal = [play for play in range(1, 121) if mask[play]]
    assert set(found) <= set(legal) and len(found) <= 8
    assert not any(touch(one, other) for at, one in enumerate(found) for other in found[:at])
    by_card = [[play for play in legal if (play - 1) // 30 == slot] for slot in range(4)]
    firsts = {max(plays, key=chances.__getitem__) for plays in by_card if plays}
    assert firsts <= set(found)
    for play in legal:
        if not any(touch(play, other) for other in found):
            assert len(found) == 8 and all(chances[play] < chances[a] for a in {*found} - firsts)


def test_a_bot_that_looks_ahead_finds_the_spell_that_wins():
    """Its network alone mostly plays another card."""
    saved = bots.bot_of(smoke_state(3))
    env = Bot(saved).make_env()
    ids = {card.name: card.card_id for card in env.engine.cards()}
    deck = [ids[name] for name in ("Knight", "Rocket", *PLAIN[1:7])]
    towers = [[4824, 3052, 3052], [4824, 50, 50]]
    setup = rg.MatchSetup([deck, deck], ShuffleMode.NONE, 3700, [10_000, 0], towers)
    wins = {}
    for lookahead in (True, False):
        bot, results = Bot(saved, lookahead=lookahead), []
        for rng in map(np.random.default_rng, range(10)):
            obs = env.reset(seed=0, options={"setup": setup})[0]["blue"]
            env.step(
                {"blue": next(filter(None, (bot.act(obs, obs[MASK], rng) for _ in range(999))))}
            )
            while env.agents and env.battle_state.tick < 3820:
                env.step({})
            results.append(env.battle_state.game_over)
        wins[lookahead] = sum(results)
    assert wins[True] == 10 and wins[False] < 5


@given(seeds)
@on_the_engine(2)
def test_a_bot_that_looks_ahead_plays_legally_with_any_cards_and_has_no_memory(seed):
    state = advance(rl.init(smoke({"env.opponent_decks": "random"})))
    bot = rl.load_bot(state)
    decks = ("Mirror", "Elixir Collector", "GoldenKnight", "Miner", "Evo Archer", "RamRider")
    env, changed = env_of(deck=(*decks, "Hero Knight", "GoblinDrill")), 0
    seen = [obs["red"] for obs, _ in random_battle(env, seed)][::4]
    alone, copy = rl.load_bot(state, lookahead=False), pickle.loads(pickle.dumps(bot))

    class Eager:
        def random(self, shape):
            return np.full(shape, 1 - 1e-9)

    actions = [bot.act(obs, obs[MASK], Eager()) for obs in seen]
    for obs, action in list(zip(seen, actions, strict=True))[::-1]:
        assert obs[MASK][action] and action == copy.act(obs, obs[MASK], Eager())
        changed += action != alone.act(obs, obs[MASK], Eager())
    assert changed


def test_a_match_looks_ahead_unless_it_is_told_not_to_or_is_given_a_temperature():
    state, settings = smoke_state(3), {"rollout.executor": "inline", "rollout.max_decisions": 80}

    def plays(bot, **options):
        result = rl.evaluate(bot, "patient", 2, settings=settings, **options)
        return [game.episode.sides[game.seat].plays.tolist() for game in sorted(result.games)]

    alone = plays(state, lookahead=False)
    assert plays(state) == plays(state, lookahead=True) == plays(rl.load_bot(state)) != alone
    assert alone == plays(state, temperature=0.1) == plays(rl.load_bot(state, lookahead=False))
    with pytest.raises(rl.Refusal, match="Choose either"):
        rl.load_bot(state, temperature=1, lookahead=True)


@pytest.mark.parametrize(
    "changes",
    [
        {"obs.frame_stack": 2},
        {"env.command_delay_ticks": 10},
        {"env.obs_builder": {"name": "SpatialObsBuilder"}},
        {"env.reward_fn": {"name": "WinLossReward"}},
        {"env.termination_cond": {"name": "FirstCrownCondition"}},
    ],
)
def test_a_bot_whose_battles_cannot_be_imagined_plays_by_its_network(changes):
    state = replace(rl.init(smoke(changes)), odds=smoke_state(1).odds)
    assert not rl.load_bot(state).lookahead and rl.load_bot(smoke_state(1)).lookahead
    with pytest.raises(rl.Refusal, match="cannot look ahead"):
        rl.load_bot(state, lookahead=True)


@pytest.mark.parametrize(
    "changes",
    [
        {"net": {"kind": "residual", "trunk_channels": 4, "trunk_blocks": 1}},
        {"env.decision_ms": 2000, "ppo.scale_returns": False, "ppo.forced_rows": "all"},
        {"env.client": "15.535.29"},
    ],
)
def test_other_networks_rates_and_clients_look_ahead_too(changes):
    state, settings = advance(rl.init(smoke(changes))), {"rollout.executor": "inline"}
    with_it, alone = (
        rl.evaluate(
            state, "noop", 1, lookahead=each, settings=settings | {"rollout.max_decisions": 50}
        )
        for each in (True, False)
    )
    assert not any(side.illegal for game in with_it.games for side in game.episode.sides)
    assert with_it.games != alone.games
