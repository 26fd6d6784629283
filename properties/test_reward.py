"""The default reward pays for winning and for damage, and its shaping is a potential."""

from functools import cache
from itertools import pairwise

import numpy as np
import pytest
import royalegym as rg
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict, replace

from properties.strategies import between, played, reward_configs, turns
from royalelearn.batch import TERMINATED
from royalelearn.config.experiment import EnvConfig, RewardConfig
from royalelearn.rollout.env import building
from royalelearn.rollout.env.reward import ShapedReward
from tests.support import on_the_engine

teams = st.sampled_from([0, 1])


@cache
def opening():
    """The engine, and the first state of a battle."""
    env = building.make_env(EnvConfig())
    env.reset(seed=0)
    return env.engine, env.battle_state


@st.composite
def boards(draw):
    """States with no units, and any tower health, crowns and elixir."""
    _, state = opening()
    players = [
        replace(
            player,
            tower_hp=[draw(st.integers(0, most)) for most in player.tower_max_hp],
            crowns=draw(st.integers(0, 2)),
            elixir_milli=draw(st.integers(0, 10_000)),
        )
        for player in state.players
    ]
    return replace(state, players=players)


def with_units(state, team, name, health=1.0):
    """The state with the units of one card on the board, at this share of their health."""
    card = next(card for card in opening()[0].cards() if card.name == name)
    unit = replace(
        state.entities[0],
        team=team,
        kind=rg.protocol.EntityKind.TROOP,
        card_id=card.card_id,
        unit_type=opening()[0].unit_types().index(name.removesuffix("s")),
        tower_slot=-1,
        hp=round(health * card.hitpoints),
        max_hp=card.hitpoints,
    )
    units = [replace(unit, uid=1000 + at) for at in range(card.count)]
    return replace(state, entities=[*state.entities, *units])


def pay(config, states, team, gamma=None):
    """The terms that one seat is paid on each step through these states. They are zero-sum."""
    reward, paid = ShapedReward(**asdict(config)), []
    reward.bind(opening()[0])
    if gamma is not None:
        reward.set_gamma(gamma)
    reward.reset(states[0])
    for before, after in pairwise(states):
        totals = [reward.get_reward(seat, before, after, []) for seat in (0, 1)]
        paid.append(reward.terms_for(team))
        assert totals[team] == -totals[1 - team] == pytest.approx(sum(paid[-1].values()))
    return paid


def leads(state, team):
    own, enemy = state.players[team], state.players[1 - team]
    return {
        "crowns": own.crowns - enemy.crowns,
        "towers": sum(np.divide(own.tower_hp, own.tower_max_hp))
        - sum(np.divide(enemy.tower_hp, enemy.tower_max_hp)),
        "elixir": (own.elixir_milli - enemy.elixir_milli) / 1000,
    }


@given(boards(), teams, st.sampled_from([rg.Winner.BLUE, rg.Winner.RED, rg.Winner.DRAW]))
@on_the_engine(20)
def test_the_winner_is_paid_one(board, team, winner):
    """By default the step that ends the game pays the winner +1, the loser -1 and a draw 0."""
    states = [opening()[1], board, replace(board, game_over=True, winner=winner)]
    expected = 0 if winner == rg.Winner.DRAW else 1 if winner == team else -1
    assert [terms["win"] for terms in pay(RewardConfig(), states, team)] == [0, expected]


@given(teams, st.integers(0, 2), st.integers(1, 1000))
@on_the_engine(12)
def test_damage_dealt_is_paid_and_damage_taken_is_charged(team, tower, damage):
    """Taking a share of a tower's health pays that share, and the whole reward is positive."""
    _, before = opening()
    players, enemy = list(before.players), before.players[1 - team]
    health = [hp - damage * (at == tower) for at, hp in enumerate(enemy.tower_hp)]
    players[1 - team] = replace(enemy, tower_hp=health)
    (terms,) = pay(RewardConfig(), [before, replace(before, players=players)], team)
    assert terms["damage"] == pytest.approx(damage / enemy.tower_max_hp[tower])
    assert sum(terms.values()) > 0


@given(
    reward_configs, st.lists(boards(), min_size=3, max_size=4), teams, st.none() | between(0.5, 1)
)
@on_the_engine(20)
def test_each_term_is_its_weight_times_its_definition(config, states, team, gamma):
    """Shaping is gamma times the lead after, less the lead before, and the lead is 0 at the end.
    Damage is the plain change in the lead of tower health."""
    states = [*states[:-1], replace(states[-1], game_over=True, winner=team)]
    paid = pay(config, states, team, gamma)
    for terms, (prev, state) in zip(paid, pairwise(states), strict=True):
        before, after = leads(prev, team), leads(state, team)
        kept = 0 if state.game_over else gamma or 1
        plain = {name: kept * after[name] - before[name] for name in before}
        plain |= {"win": state.game_over, "damage": after["towers"] - before["towers"]}
        weighted = {name: weight * plain[name] for name, weight in asdict(config).items()}
        assert terms == pytest.approx(weighted, abs=1e-9)


@pytest.mark.parametrize(("card", "cost"), [("Knight", 3), ("Minions", 3), ("Giant", 5)])
@given(teams, between(0.1, 1))
@on_the_engine(5)
def test_units_on_the_board_are_worth_their_elixir(card, cost, team, health):
    """A plain troop card's units count for its cost, in proportion to the health they have left."""
    _, empty = opening()
    (terms,) = pay(RewardConfig(elixir=1), [empty, with_units(empty, team, card, health)], team)
    assert terms["elixir"] == pytest.approx(cost * health, abs=0.02)


def test_a_tower_is_worth_no_elixir():
    """Towers have terms of their own, so losing one leaves the elixir lead as it is."""
    _, whole = opening()
    (terms,) = pay(RewardConfig(), [whole, replace(whole, entities=whole.entities[1:])], 0)
    assert terms["elixir"] == 0


@given(boards(), boards(), teams)
@on_the_engine(5)
def test_a_step_is_paid_for_its_own_two_states(before, after, team):
    """Nothing is paid at a reset, and what the reward saw last does not change the next payment."""
    engine, first = opening()
    reward = ShapedReward()
    reward.bind(engine)
    reward.reset(first)
    assert not any(reward.terms_for(team).values())
    (terms,) = pay(RewardConfig(), [before, after], team)
    assert reward.get_reward(team, before, after, []) == pytest.approx(sum(terms.values()))


@given(reward_configs)
@on_the_engine(3)
def test_a_reward_can_be_made_again_from_its_config(config):
    """Its `config()` holds the weights that it was given."""
    assert RewardConfig(**ShapedReward(**asdict(config)).config()) == config


@pytest.mark.parametrize("overlap", [False, True])
@given(turns)
@on_the_engine(4)
def test_a_whole_battle_pays_its_result_and_its_damage(overlap, turn):
    """In real battles the winner is paid +1 and the loser -1, the side that dealt more damage is
    paid more for it, and the last row of each seat ends the return."""
    _, batch = played(overlap, *turn)
    for episode in batch.episodes:
        for seat, own in enumerate(episode.sides):
            lead = own.tower_health - episode.sides[1 - seat].tower_health
            assert own.reward_terms["win"] == 2 * own.score - 1
            assert own.reward_terms["damage"] * lead >= 0
    last = batch.rows.end == TERMINATED
    assert last.sum() == sum(e.battle.players.count("live") for e in batch.episodes)
    assert not batch.rows.discount[last].any()
