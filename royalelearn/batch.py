"""What `plan` asks for and what `collect` brings back."""

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from royalelearn.config.experiment import (
    Deck,
    EnvConfig,
    FrameStack,
    MaxWait,
    NetConfig,
    RewardConfig,
)
from royalelearn.layout import Layout
from royalelearn.packed import Packed
from royalelearn.tree import Array, FrozenMap, Node

__all__ = [
    "GOES_ON",
    "LIVE",
    "MATCH_TEMPERATURE",
    "SCRIPTED",
    "TERMINATED",
    "TRUNCATED",
    "Actor",
    "Batch",
    "Battle",
    "Episode",
    "Plan",
    "Rows",
    "Side",
    "Valuation",
    "script_of",
]

LIVE = "live"
"""The player that is being trained. Snapshots are `snap:v3`, and scripts `scripted:patient`."""
SCRIPTED = "scripted:"

GOES_ON, TERMINATED, TRUNCATED = range(3)

MATCH_TEMPERATURE = 0.1
"""How a bot plays outside training, where trying out worse moves teaches it nothing."""

type Purpose = Literal["train", "gate", "rating", "probe", "eval"]


def script_of(player: str) -> str | None:
    """The script that a player is, or None for a network."""
    return player.removeprefix(SCRIPTED) if player.startswith(SCRIPTED) else None


class Actor(Node, frozen=True, kw_only=True):
    """A network with its weights: all that is needed to choose actions."""

    net: NetConfig
    frame_stack: FrameStack
    weights: FrozenMap[Array]
    stacks_forced: bool = False
    """Whether its frame stack holds forced decisions too."""
    max_wait: MaxWait = 1
    """The most decisions that one of its waits lasted in training."""
    layout: Layout | None = None
    """What it learned on, where that is not the layout of the plan, state or bot that holds it."""


class Valuation(Node, frozen=True, kw_only=True):
    """What a critic's values are of. With it, a bot can add imagined rewards to them."""

    reward: RewardConfig
    scale: Annotated[float, Meta(gt=0)]
    """What rewards were divided by."""
    gamma: Annotated[float, Meta(ge=0, le=1)]
    decision_ms: Annotated[int, Meta(gt=0)]
    client: str


class Battle(Node, frozen=True, kw_only=True):
    """Who plays, and from what seed. The ordinal is its number in the run."""

    ordinal: int
    seed: int
    players: tuple[str, str]
    """Blue and red."""
    purpose: Purpose = "train"
    decks: tuple[Deck | None, Deck | None] = (None, None)
    """A seat without one holds what the env deals, which in a run is the user's deck."""

    def learns(self, seat: int) -> bool:
        return self.purpose == "train" and self.players[seat] == LIVE


class Plan(Node, frozen=True, kw_only=True):
    """The battles of one iteration, with everything that decides how they go."""

    iteration: int
    """Of the state that made the plan."""
    env: EnvConfig
    layout: Layout
    actors: FrozenMap[Actor]
    tables: tuple[tuple[Battle, ...], ...]
    gamma: float
    max_decisions: int
    keeps_forced: bool = False
    long_waits: bool = False
    """Whether a wait may last several decisions. If not, players are asked at each, as bots are."""
    is_advised: bool = False
    """Whether the rows are to say what the tactician would have done."""
    temperatures: FrozenMap[float] = FrozenMap()
    """Of the players that do not play at 1."""
    lookaheads: FrozenMap[Valuation] = FrozenMap()
    """Of the players that look ahead, which none does in a run."""
    guests: FrozenMap[EnvConfig] = FrozenMap()
    """The env of each player that observes or acts otherwise than `env` has it."""


class Rows(Node, frozen=True, kw_only=True):
    """Choices of learning seats. One seat's rows of one battle stand together, in order."""

    obs: Packed
    action: Array
    """int32 [rows]"""
    log_prob: Array
    """float32 [rows]: of the action, under the weights that played."""
    value: Array
    """float32 [rows]: the critic's view of the observation, in scaled reward."""
    next_value: Array
    """float32 [rows]: its view of what followed: the next row, or where a truncation cut."""
    reward: Array
    """float64 [rows]: sum(gamma**i * r_i) over the decisions up to the next row."""
    undiscounted: Array
    """float64 [rows]: sum(r_i) over the same decisions."""
    discount: Array
    """float64 [rows]: gamma**k for those k decisions, and 0 where the battle terminated."""
    end: Array
    """int8 [rows]: GOES_ON, or how the battle ended on its last row."""
    battle: Array
    """int64 [rows]: the ordinal."""
    seat: Array
    """int8 [rows]"""
    decision: Array
    """int32 [rows]: how many decisions of the battle came before."""
    choice: Array
    """bool [rows]: false for a forced decision, which only some `ppo.forced_rows` keep."""
    advice: Array = np.zeros(0, np.int32)
    """int32 [rows]: the action that the tactician would have taken. Empty if it was not asked."""

    def __len__(self) -> int:
        return len(self.action)


class Side(Node, frozen=True, kw_only=True):
    """How a battle went for one seat."""

    score: float
    """1, 0.5 or 0. A battle that the engine did not end goes by crowns, then tower health."""
    crowns: int
    tower_health: float
    leak_steps: int
    choices: int
    illegal: int
    reward: float
    reward_terms: FrozenMap[float]
    plays: Array
    """int32 [plays, 3]: decision, action, and the card as its place in `Layout.cards` or -1."""
    deck: tuple[str, ...] = ()
    """The cards that it held, under the game's names."""
    damage: FrozenMap[int] = FrozenMap()
    """An estimate of the hitpoints that a learning seat's towers lost to each enemy card."""


class Episode(Node, frozen=True, kw_only=True):
    """A battle, played. With its seed, the sides' plays are enough to replay it."""

    battle: Battle
    steps: int
    ticks: int
    truncated: bool
    sides: tuple[Side, Side]


class Batch(Node, frozen=True, kw_only=True):
    """A plan, played. `step` takes it only on a state that would have made that plan."""

    iteration: int
    plan_digest: str
    gamma: float
    rows: Rows
    episodes: tuple[Episode, ...]
    """In order of ordinal."""
