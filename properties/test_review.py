"""The chance of winning follows real results, and watching a battle does not change it."""

import numpy as np
import pytest
import royalegym
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from scipy.special import expit

from properties.strategies import played, seeds
from royalelearn.kernels import odds
from royalelearn.rollout.env.blame import blame
from royalelearn.rollout.env.frames import every_tick
from royalelearn.tools.battle.review import swings
from tests.support import on_the_engine


def test_the_odds_come_to_the_chance_with_which_battles_are_won():
    """Where a value of v wins expit(2 v) of the time, the fit comes to say so."""
    state, batch = played(False, "fold", 0)
    rng, fit, rows = np.random.default_rng(0), None, batch.rows
    for _ in range(400):
        values = {e.battle.ordinal: rng.normal() for e in batch.episodes}
        episodes = []
        for episode in batch.episodes:
            won = rng.random() < expit(2 * values[episode.battle.ordinal])
            sides = [replace(episode.sides[0], score=float(each)) for each in (won, not won)]
            episodes.append(replace(episode, sides=tuple(sides)))
        value = np.float32([values[at] for at in rows.battle]) * (1 - 2 * rows.seat)
        fit = odds.step(
            fit, replace(batch, episodes=episodes, rows=replace(rows, value=value)), state.layout
        )
    for value in (-1, 0, 0.5):
        found = odds.chance(fit.weights, rows.obs, np.full(len(rows), value), state.layout)
        assert found.mean() == pytest.approx(expit(2 * value), abs=0.06)


@given(st.lists(st.sampled_from([-0.2, -0.1, 0.15]), max_size=4))
def test_each_jump_of_the_chance_is_one_swing(jumps):
    """Jumps that are far apart are each found once, with their size, and nothing else is."""
    curve = [(tick, sum(jumps[: tick // 500])) for tick in range(0, 3000, 10)]
    found = swings(curve)
    assert [each["change"] for each in found] == pytest.approx(jumps)
    assert all(each["start"] < 500 * at <= each["end"] for at, each in enumerate(found, 1))


@given(seeds, st.sampled_from([1, 3]))
@on_the_engine(2)
def test_a_battle_watched_tick_by_tick_is_the_same_battle(seed, stride):
    """Its board and observations are the same, with a command delay too."""
    env, ticks = royalegym.make_env(command_delay_ticks=7), []

    def play():
        obs, rng = env.reset(seed=seed)[0], np.random.default_rng(seed)
        for _ in range(60):
            obs, *_ = env.step(
                {seat: rng.choice(np.flatnonzero(obs[seat]["action_mask"])) for seat in obs}
            )
        return env.engine.state_hash(), obs["red"]["vector"].tolist()

    with every_tick(env.engine, lambda state: ticks.append(state.tick), stride):
        watched = play()
    assert watched == play() and max(np.diff(ticks)) == stride and ticks[-1] == 600


@pytest.mark.parametrize("card", ["HogRider", "Musketeer", "Zap", "Fireball", "Poison", "Miner"])
def test_a_towers_damage_is_blamed_on_the_card_that_did_it(card):
    """All of it, although another card stands by."""
    env = royalegym.make_env()
    cards = env.engine.cards()
    deck = [
        next(c.card_id for c in cards if c.name == n)
        for n in (card, "Cannon", "Giant", "Archer", "Log", "Bats", "Golem", "Rocket")
    ]
    setup = royalegym.MatchSetup(
        decks=[deck, deck], shuffle=0, start_tick=200, elixir_milli=[10_000] * 2
    )
    env.reset(seed=0, options={"setup": setup})
    encode, blamed = env.action_parser.encode, {}
    plays = [encode(1, 9, 9), encode(0, 3, 14 if card in ("HogRider", "Musketeer") else 23)]
    for action in plays + [0] * 40:
        before = env.battle_state
        env.step({"blue": action})
        for hitter, lost in blame(
            before, env.battle_state, 1, env.last_results, cards, env.engine.arena().subtile
        ):
            blamed[hitter] = blamed.get(hitter, 0) + lost
    red = env.battle_state.players[1]
    assert blamed == {deck[0]: sum(red.tower_max_hp) - sum(red.tower_hp)}
