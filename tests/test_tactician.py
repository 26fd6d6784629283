"""The decks that ship, and how the tactician plays them."""

import numpy as np
import pytest
from royalegym import RustEngine
from royalegym.protocol import MatchSetup, ShuffleMode, SpawnSpec

from benchmarks.tactician import DECKS, FIELDS, arena_of, measure
from royalelearn.rollout.opponents.boards import StateReader
from royalelearn.rollout.opponents.tactician import Temperament

ENGINE = RustEngine()
CARDS = {card.name: card for card in ENGINE.cards()}
FORMS = {"": 0, "Evo": 1, "Hero": 2}
BLUE, RED = 0, 1


def test_no_two_decks_share_a_name():
    assert len(DECKS) == sum(map(len, FIELDS.values()))


@pytest.mark.parametrize("name", DECKS)
def test_a_deck_is_legal_and_deals(name):
    marks, _, names = zip(*[card.rpartition(" ") for card in DECKS[name]], strict=True)
    ids, forms = [CARDS[card].card_id for card in names], [FORMS[mark] for mark in marks]
    assert len(set(ids)) == len(ids) == 8
    assert marks.count("Evo") <= 2
    assert marks.count("Hero") + sum(CARDS[card].champion for card in names) <= 2
    ENGINE.reset(0, MatchSetup(decks=[ids, ids], forms=[forms, forms]))
    player = ENGINE.state().players[BLUE]
    assert set(zip(player.deck, player.forms, strict=True)) == set(zip(ids, forms, strict=True))


@pytest.fixture(scope="module")
def env():
    arena = arena_of(DECKS["starter"])
    arena.set_skipping(False)
    return arena.env


def placement(env, card, units):
    """The tile on which blue puts a card, with a full bar and nothing else to play."""
    tile = env.engine.arena().subtile
    deck = [CARDS[name].card_id for name in dict.fromkeys([card, *DECKS["starter"]])][:8]
    setup = MatchSetup(
        decks=[deck, deck],
        shuffle=ShuffleMode.NONE,
        start_tick=200,
        elixir_milli=[10_000, 10_000],
        spawns=[
            SpawnSpec(t, CARDS[n].card_id, int(x * tile), int(y * tile)) for t, n, x, y in units
        ],
    )
    observations, _ = env.reset(seed=0, options={"setup": setup})
    mask = observations["blue"]["action_mask"].copy()
    _, height, width = env.action_parser.mask_plane_shape()
    mask[1 + height * width :] = 0
    player = Temperament(env.action_parser.mask_plane_shape(), np.random.default_rng(0))
    action = player.act(StateReader(env).read(env.battle_state, BLUE), mask)
    assert action and mask[action]
    row, column = divmod(action - 1, width)
    return column + 0.5, row + 0.5


TOWERS, BRIDGES = [(3.5, 25.5), (14.5, 25.5)], [(3.5, 14.5), (14.5, 14.5)]
CROWD = [(RED, name, 9, 20) for name in ("Musketeer", "Wizard", "Witch")]


@pytest.mark.parametrize(
    ("card", "units", "targets"),
    [
        *[(card, [], TOWERS) for card in ("GoblinBarrel", "Graveyard", "Miner", "GoblinDrill")],
        *[(card, [], BRIDGES) for card in ("Xbow", "Mortar", "HogRider")],
        *[(card, CROWD, [(9, 19)]) for card in ("Lightning", "Poison", "Fireball")],
        ("Freeze", [(BLUE, "Balloon", 14.5, 24)], TOWERS[1:]),
        ("Rage", [(BLUE, "Giant", 3.5, 22.5)], [(3.5, 22.5)]),
    ],
)
def test_a_card_goes_where_it_is_of_use(env, card, units, targets):
    x, y = placement(env, card, units)
    assert min(np.hypot(x - at_x, y - at_y) for at_x, at_y in targets) <= 2.5


def test_abilities_are_pressed():
    assert measure(DECKS["miner-poison"], games=1).presses > 0


@pytest.mark.slow
@pytest.mark.parametrize("name", DECKS)
def test_every_card_is_played_and_patient_is_beaten(name):
    record = measure(DECKS[name], games=10)
    assert min(record.shares.values()) >= 0.02
    assert record.score >= 0.9
