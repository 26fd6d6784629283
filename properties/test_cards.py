"""The facts and prices of every card, held to what the card does on the real engine."""

from functools import cache
from itertools import pairwise
from math import dist
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from royalegym import RustEngine
from royalegym.protocol import (
    STATUS_EVOLVED,
    STATUS_HERO,
    DeployCommand,
    DeployStatus,
    MatchSetup,
    ShuffleMode,
    SpawnSpec,
)

from royalelearn.rollout.env.facts import fact_table, facts, forms
from royalelearn.rollout.env.reward import ShapedReward

ENGINE = RustEngine()
CARDS = {card.name: card for card in ENGINE.cards()}
PLAYABLE = [name for name in CARDS if name != "Mirror"]  # which only copies another card
SPELLS = [name for name in PLAYABLE if CARDS[name].card_kind == "SPELL"]
FILLERS = ["WarmSpell", "Zap", "Log", "Snowball", "Rage", "GoblinCurse", "Arrows", "Tornado"]
TILE, SECOND = ENGINE.arena().subtile, 20
BLUE, RED = 0, 1
BASIC, EVOLVED, HERO = 0, 1, 2
STAGE = 9.5, 11.5
"""A tile that no king's tower can shoot at."""
RED_KING = 9.0, 29.0


def deal(name, form=BASIC, others=()):
    """Blue holds the card. The board has only the kings' towers, and `others`."""
    deck = [CARDS[n].card_id for n in dict.fromkeys([name, *FILLERS])][:8]
    spawns = [
        SpawnSpec(team, CARDS[other].card_id, int(x * TILE), int(y * TILE))
        for team, other, x, y in others
    ]
    setup = MatchSetup(
        decks=[deck, deck],
        forms=[[form] + [BASIC] * 7, [BASIC] * 8],
        shuffle=ShuffleMode.NONE,
        start_tick=10 * SECOND,
        elixir_milli=[10_000, 10_000],
        tower_hp=[[1_000_000, 0, 0]] * 2,
        spawns=spawns,
    )
    ENGINE.reset(0, setup)
    draw(name)


def draw(name):
    """Play other cards until this one is in the hand, and let the bar fill again."""
    while CARDS[name].card_id not in (hand := ENGINE.state().players[BLUE].hand):
        cheapest = min((ENGINE.cards()[card] for card in hand), key=lambda card: card.elixir)
        play(cheapest.name, (1.5, 1.5))
        ENGINE.step([], 8 * SECOND)


def play(name, at=STAGE):
    slot = ENGINE.state().players[BLUE].hand.index(CARDS[name].card_id)
    (result,) = ENGINE.step([DeployCommand(BLUE, slot, int(at[0] * TILE), int(at[1] * TILE))], 0)
    assert result.status == DeployStatus.OK


def watch(seconds, ticks=2):
    for _ in range(int(seconds * SECOND / ticks)):
        ENGINE.step([], ticks)
        yield ENGINE.state()


def units(state, team=BLUE):
    return [e for e in state.entities if e.team == team and e.card_id >= 0]


def place(entity):
    return entity.x / TILE, entity.y / TILE


GROUND, AIR, BUILDING = "Golem", "LavaHound", "Elixir Collector"
"""Victims, none of which attacks a troop."""
ODD = {
    "GoblinRocketSilo": "it shoots only at the king's tower",
    "SuperArcher": "its arrow does harm only where it lands, far behind its target",
    "SuperEliteArcher": "it charms its target, which then leaves the board",
}


@cache
def blows(name, victim):
    """The time and size of each loss of health of a red unit that stands near the card."""
    spot = x, y = 9.5, 13.5
    # The victim stands still, because it is busy with buildings that do not fight back.
    bait = [] if victim == BUILDING else [(BLUE, BUILDING, x + 1.5, y)] * 5
    deal(name, others=[(RED, victim, x, y), *bait])
    (first,) = units(ENGINE.state(), RED)
    gap = 5 if facts(CARDS[name]).reach > 10 else 2  # a mortar cannot shoot at its own feet
    play(name, spot if name in SPELLS else (x, y - gap))
    health = [(0, first.hp)]
    for state in watch(25 if CARDS[name].card_kind != "TROOP" else 12):
        hp = sum(e.hp for e in state.entities if e.uid == first.uid)
        health.append((state.tick / SECOND, hp))
    decay = 3 if victim == BUILDING else 0  # what a building loses by itself
    return [(at, old - new) for (_, old), (at, new) in pairwise(health) if old - new > decay]


def every(names, but=()):
    return pytest.mark.parametrize("name", [name for name in names if name not in but])


def about(value, share=0.08, margin=0.0):
    """The engine corrects a few figures of its table, by up to 7%."""
    return pytest.approx(value, rel=share, abs=margin)


def test_no_two_spells_share_a_row():
    spells = [card for card in CARDS.values() if card.card_kind == "SPELL"]
    assert len({row.tobytes() for row in fact_table(spells)[1:]}) == len(spells) > 20


@every(PLAYABLE, but=ODD)
def test_damage_is_what_a_victim_loses(name):
    card = facts(CARDS[name])
    victim = BUILDING if card.only_buildings else GROUND
    losses = [loss for _, loss in blows(name, victim)]
    assert bool(losses) == bool(card.damage)
    expected = min(card.damage, CARDS[victim].hitpoints)
    if card.blast and not card.count:
        assert sum(losses) == about(expected)
    elif losses:
        assert any(about(n * expected, margin=1) in losses for n in (1, 2, 3))  # blows may coincide


@every(ODD)
def test_the_odd_cards_have_a_damage_too(name):
    assert facts(CARDS[name]).damage > 0


@every(PLAYABLE, but=ODD)
def test_only_cards_that_hit_air_hurt_a_flier(name):
    assert facts(CARDS[name]).hits_air == bool(blows(name, AIR))


LONERS = [
    name
    for name in PLAYABLE
    if (card := facts(CARDS[name])).count == 1 and card.damage and name not in SPELLS
    if not card.spawner and not card.one_shot
]
"""Cards of one unit that attacks again and again, so that each blow is known to be its own."""


@every(LONERS, but=ODD)
def test_only_buildings_spares_a_troop(name):
    assert facts(CARDS[name]).only_buildings == (not blows(name, GROUND))


@every(LONERS, but=ODD)
def test_the_damage_rate_is_a_full_blow_over_the_time_to_the_next(name):
    card = facts(CARDS[name])
    times = [at for at, _ in blows(name, BUILDING if card.only_buildings else GROUND)]
    if len(times) > 2:
        assert card.damage / card.damage_rate == pytest.approx(times[2] - times[1], abs=0.4)


@every(PLAYABLE)
def test_count_and_hitpoints_are_of_the_units_that_a_play_puts_down(name):
    card = facts(CARDS[name])
    deal(name)
    play(name)
    seen = {}
    for state in watch(10 if name in SPELLS else 0.6):
        seen |= {e.uid: e for e in units(state) if e.mount_uid < 0}
    assert len(seen) == card.count
    assert sum(e.max_hp for e in seen.values()) == about(card.count * card.hitpoints, 0.02)
    assert any(e.flying for e in seen.values()) == card.flying


@every(name for name in LONERS if CARDS[name].card_kind == "TROOP")
def test_speed_is_how_fast_a_unit_walks(name):
    def pace(name):
        deal(name)
        play(name, (3.5, 5.5))
        ENGINE.step([], 1)
        ENGINE.step([], units(ENGINE.state())[0].deploy_ticks + 2)
        path = [place(units(state)[0]) for state in watch(1, ticks=2)]  # before any charge
        return max(dist(*ends) for ends in pairwise(path))  # a giant pauses between steps

    assert pace(name) / pace("Knight") == about(facts(CARDS[name]).speed, 0.2)


@every(name for name in SPELLS if facts(CARDS[name]).blast and facts(CARDS[name]).anywhere)
def test_tower_damage_is_what_a_tower_loses(name):
    deal(name)
    play(name, RED_KING)
    before = ENGINE.state().players[RED].tower_hp[0]
    ENGINE.step([], 15 * SECOND)
    lost = before - ENGINE.state().players[RED].tower_hp[0]
    assert facts(CARDS[name]).tower_damage == about(lost, 0.1)


@every(name for name in SPELLS if facts(CARDS[name]).blast and facts(CARDS[name]).splash < 9)
def test_a_spell_reaches_as_far_as_its_splash(name):
    card, (x, y) = facts(CARDS[name]), (9.5, 13.5)
    edge = card.splash + CARDS[BUILDING].radius / TILE
    deal(name, others=[(RED, BUILDING, x + gap, y) for gap in (edge - 0.5, -edge - 0.5)])
    play(name, (x, y))
    ENGINE.step([], 3 * SECOND)
    hp = {e.x > x * TILE: e.hp for e in units(ENGINE.state(), RED)}
    inside, outside = hp.get(True, 0), hp.get(False, 0)
    untouched = 0.96 * CARDS[BUILDING].hitpoints
    assert inside < untouched < outside


@every(
    (name for name in LONERS if CARDS[name].card_kind == "TROOP"),
    but=[*ODD, "Fisherman", "MegaKnight"],
)
def test_a_troop_stops_at_its_reach(name):
    """A troop attacks from its reach, or half a tile nearer if its damage builds up. Fisherman and
    Mega Knight get there by a hook and a jump."""
    deal(name, others=[(RED, BUILDING, 3.5, 13.5)])
    play(name, (3.5, 1.5))
    for state in watch(20, ticks=4):
        (troop,), (target,) = units(state), units(state, RED)
        if troop.attack_phase > 0 or target.hp < 0.75 * target.max_hp:
            break
    gap = dist(place(troop), place(target)) - (troop.radius + target.radius) / TILE
    nearer = 0.5 * (name in ("InfernoDragon", "MightyMiner", "Monk"))
    assert gap == pytest.approx(facts(CARDS[name]).reach - nearer, abs=0.5)


def board_worth(reward, state):
    """Blue's lead in the elixir potential, less its lead in the bar."""
    blue, red = state.players
    empty = replace(state, entities=[], spells=[], players=[red, red])
    reward.reset(empty)
    return reward.get_reward(BLUE, empty, state, []) - (blue.elixir_milli - red.elixir_milli) / 1000


@cache
def elixir_reward():
    reward = ShapedReward(win=0, damage=0, crowns=0, towers=0, elixir=1)
    reward.bind(ENGINE)
    return reward


HEROES = [name for name in CARDS if any("hero" in form["name"] for form in forms(name))]
FORMS = [(name, BASIC) for name in PLAYABLE] + [(name, HERO) for name in HEROES]
FORMS += [(name, EVOLVED) for name in CARDS if CARDS[name].evo_cycle]


@pytest.mark.parametrize(("name", "form"), FORMS)
def test_a_card_just_played_is_worth_about_its_cost(name, form):
    card = CARDS[name]
    deal(name, form)
    for _ in range(card.evo_cycle if form == EVOLVED else 0):
        play(name, (3.5, 13.5))
        ENGINE.step([], 10 * SECOND)
        draw(name)
    if form == EVOLVED:
        ENGINE.step([], 60 * SECOND)  # for the earlier plays to die or to stop spawning
    earlier = {e.uid for e in ENGINE.state().entities}
    play(name, (3.5, 6.5))
    states = [
        replace(state, entities=[e for e in state.entities if e.uid not in earlier])
        for state in watch(3, ticks=10)
    ]
    worth = [board_worth(elixir_reward(), state) for state in states]
    if put_down := units(states[-1]):
        flag = {BASIC: 0, EVOLVED: STATUS_EVOLVED, HERO: STATUS_HERO}[form]
        assert any(e.status_flags & flag == flag for e in put_down)
        # An evolution may bring extras, such as decoys.
        assert max(worth) == about(card.elixir, 0.25 if form == EVOLVED else 0.12)
        assert min(worth) >= 0.45 * card.elixir  # a spawner, before its first wave
    else:
        assert worth == pytest.approx([0] * len(worth), abs=1e-9)


@every(name for name in PLAYABLE if name not in SPELLS)
def test_no_unit_gains_by_dying(name):
    """Whatever a unit breaks into was in its price already."""
    deal(name, others=[(RED, "InfernoTower", x, 13.5) for x in (1.5, 3.5, 5.5)])
    play(name, (3.5, 9.5))
    reward, cost = elixir_reward(), CARDS[name].elixir
    own = (replace(state, entities=units(state)) for state in watch(15, ticks=10))
    limit = 1.3 if facts(CARDS[name]).spawner else 1.05
    assert max(board_worth(reward, state) for state in own) <= limit * cost


def test_an_engine_without_unit_types_prices_a_unit_by_its_card():
    reward = ShapedReward(win=0, damage=0, crowns=0, towers=0, elixir=1)
    reward.bind(SimpleNamespace(cards=ENGINE.cards))
    deal("Knight", others=[(RED, "Knight", *STAGE)])
    state = ENGINE.state()
    untyped = replace(state, entities=[replace(e, unit_type=-1) for e in state.entities])
    assert board_worth(reward, untyped) == pytest.approx(-CARDS["Knight"].elixir)
