"""How the tactician plays."""

import numpy as np
import pytest
import royalegym
from royalegym import RustEngine
from royalegym.protocol import MatchSetup, ShuffleMode, SpawnSpec

import royalelearn as rl
from benchmarks.tactician import measure
from royalelearn.config import decks
from royalelearn.rollout.opponents.boards import StateReader
from royalelearn.rollout.opponents.tactician import Temperament

ENGINE = RustEngine()
CARDS = {card.name: card for card in ENGINE.cards()}
BLUE, RED = 0, 1


@pytest.fixture(scope="module")
def env():
    return royalegym.make_env()


def placement(env, card, units):
    """The tile on which blue puts a card, with a full bar and nothing else to play."""
    tile = env.engine.arena().subtile
    deck = [CARDS[name].card_id for name in dict.fromkeys([card, *royalegym.STARTER_DECK])][:8]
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
    assert measure("miner-poison", games=2, **{"rollout.executor": "inline"}).presses > 0


@pytest.mark.parametrize("make_env", [rl.Tactician().make_env, royalegym.make_env])
def test_it_is_an_ordinary_opponent_on_our_observation_and_on_royalegyms(make_env):
    battle = royalegym.play_battle(make_env(), "patient", rl.Tactician())
    assert battle.winner == RED and battle.crowns[RED] > 0


def test_it_says_when_it_cannot_read_an_observation():
    env = royalegym.make_env(obs_builder=royalegym.SpatialObsBuilder(evolutions=True))
    with pytest.raises(rl.Refusal, match="make_env"):
        royalegym.play_battle(env, rl.Tactician())


@pytest.mark.slow
@pytest.mark.parametrize("name", decks.shipped())
def test_every_card_is_played_and_patient_is_beaten(name):
    record = measure(name, games=20)
    assert min(record.shares.values()) >= 0.02
    assert record.score >= 0.9
