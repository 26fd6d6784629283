"""The default observation shows what a player sees, counts or remembers, and nothing else."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from royalegym.protocol import EMPTY_CARD, SpellMotion

from properties.test_rollout import env_of, random_battle
from royalelearn.layout import DETAIL_COLUMNS, MASK, SPELL_KIND, UNIT_COLUMNS, UNIT_GRID
from royalelearn.rollout.observation import UnitObsBuilder
from tests.support import on_the_engine

seeds = st.integers(0, 2**31)
WITCHES = ("Witch", "Rage", "IceWizard", "Prince", "GoblinBarrel", "Miner", "Freeze", "DarkPrince")


def with_other_secrets(state, seat, rng):
    """The state, with all that is hidden from `seat` drawn anew."""
    own, enemy = state.players[seat], state.players[1 - seat]
    deck = rng.permutation(100)[:8].tolist()
    players = {
        seat: replace(own, deck=rng.permutation(own.deck).tolist()),
        1 - seat: replace(
            enemy,
            deck=deck,
            forms=[1] * 8,
            hand=deck[:4],
            hand_costs=[1] * 4,
            next_card=deck[4],
            evo=[[deck[0], 1, 1, 2]],
            abilities=[[1, 0, 2, deck[1], 30]],
            pending=[[0, deck[2], 9000, 9000, 3, 4]],
            pending_cost=4,
        ),
    }
    spells = [
        replace(s, aim_x=s.aim_x + 5000)
        if s.team != seat and s.motion == SpellMotion.FLIGHT and not s.ticks_flown
        else s
        for s in state.spells
    ]
    entities = [e if e.team == seat else replace(e, dest_x=7, dest_y=7) for e in state.entities]
    return replace(state, players=[players[0], players[1]], spells=spells, entities=entities)


@pytest.mark.parametrize("settings", [{"deck": WITCHES}, {"command_delay_ticks": 25}])
@given(seeds)
@on_the_engine(1)
def test_changing_what_is_hidden_leaves_the_observation_as_it_is(settings, seed):
    """Of two battles with the same plays, a seat cannot tell which it is in."""
    env, rng, other = env_of(**settings), np.random.default_rng(seed), UnitObsBuilder()
    other.bind(env.engine, env.action_parser)
    for obs, _ in random_battle(env, seed):
        for seat, seen in enumerate(obs.values()):
            changed = with_other_secrets(env.battle_state, seat, rng)
            other.load_memory(env.obs_builder.save_memory(), changed)
            built = other.build(changed, seat, seen[MASK])
            assert [key for key in seen if (built[key] != seen[key]).any()] == []


@pytest.mark.parametrize("timer", ["deploy_ticks", "stun_ticks", "ability_ticks"])
def test_a_timer_without_end_shows_as_the_largest_number(timer):
    env = env_of(deck=WITCHES)
    obs = next(obs["blue"] for obs, _ in random_battle(env, 0) if obs["blue"]["units"][0, 0] == 1)
    entities = [replace(each, **{timer: 10**7}) for each in env.battle_state.entities]
    built = env.obs_builder.build(replace(env.battle_state, entities=entities), 0, obs[MASK])
    assert built["details"].max() == 2**15 - 1


@given(seeds)
@on_the_engine(2)
def test_the_cycles_are_those_of_the_plays_that_the_engine_reported(seed):
    env, played = env_of(deck=WITCHES), [[], []]
    for obs, _ in random_battle(env, seed):
        for result in env.last_results:
            played[result.team].insert(0, result.card_id)
        for seat, seen in enumerate(obs.values()):
            own, enemy = ([card - 1 for card in row if card] for row in seen["cycles"].tolist())
            player = env.battle_state.players[seat]
            assert enemy == list(dict.fromkeys(played[1 - seat]))
            assert sorted(own + [c for c in player.hand if c != EMPTY_CARD]) == sorted(player.deck)
            assert own[: len(played[seat][:4])] == played[seat][:4]
    assert min(map(len, played)) > 8


def things(env, seed):
    """Every row that red sees in a battle, by its columns' names, beside the state."""
    for obs, _ in random_battle(env, seed):
        rows = np.concatenate([obs["red"]["units"], obs["red"]["details"]], axis=1).tolist()
        named = [dict(zip(UNIT_COLUMNS + DETAIL_COLUMNS, row, strict=True)) for row in rows]
        yield [row for row in named if row["kind"]], env.battle_state


def test_a_unit_shows_its_own_type_its_effects_and_its_timers():
    env, types, shown = env_of(deck=WITCHES), {}, set()
    for rows, state in (each for seed in range(4) for each in things(env, seed)):
        for row, e in zip(rows, (e for e in state.entities if e.tower_slot < 0), strict=False):
            assert (
                types.setdefault(env.engine.unit_types()[e.unit_type], row["type"]) == row["type"]
            )
            assert (row["timer"], row["stun"], row["charge"]) == (
                e.deploy_ticks,
                e.stun_ticks,
                e.charge,
            )
            assert row["raged"] == any(name == "Rage" for name, _ in e.buffs)
            assert row["slowed"] == any("IceWizardSlowDown" in name for name, _ in e.buffs)
            shown |= {name for name, value in row.items() if value}
    assert types["Witch"] != types["Skeleton"]
    assert shown >= {"timer", "stun", "charge", "raged", "slowed", "shielded", "threat", "target"}


def test_an_enemy_spell_in_flight_shows_where_it_will_land():
    env, seen = env_of(deck=WITCHES), 0
    tile = env.engine.arena().subtile
    for rows, state in things(env, 0):
        spells = (row for row in rows if row["kind"] == SPELL_KIND)
        for row, spell in zip(spells, state.spells, strict=True):
            if row["enemy"] and spell.ticks_flown >= 4:
                landing = (
                    (row["x"] + row["aim_x"]) / UNIT_GRID,
                    (row["y"] + row["aim_y"]) / UNIT_GRID,
                )
                wanted = 18 - spell.aim_x / tile, 32 - spell.aim_y / tile
                assert landing == pytest.approx(wanted, abs=0.05)
                seen += 1
    assert seen


def test_an_own_play_shows_while_it_waits_out_the_command_delay():
    waited = 0
    for rows, state in things(env_of(command_delay_ticks=25), 0):
        pending = state.players[1].pending
        shown = rows[len(rows) - len(pending) :]
        assert [(row["card"] - 1, row["timer"]) for row in shown] == [(p[1], p[4]) for p in pending]
        waited += len(pending)
    assert waited


def test_evolutions_and_abilities_show_how_near_they_are():
    env = env_of(evolved=("Archer",), heroes=("Knight",))
    timers = np.array([obs["blue"]["timers"] for obs, _ in random_battle(env, 1)])
    assert set(timers[:, :4].ravel()) == {0, 0.5, 1}
    assert set(timers[:, 4]) == {0, 1}
