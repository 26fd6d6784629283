"""What an env looks like to a trainer: its observation, its actions, its cards and what it does."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from royalelearn.errors import Refusal
from royalelearn.tree import Array, FrozenMap, Node

__all__ = [
    "CARD_FACTS",
    "DETAIL_COLUMNS",
    "MASK",
    "SPELL_KIND",
    "UNIT_COLUMNS",
    "UNIT_GRID",
    "UNIT_TYPES",
    "Actions",
    "Layout",
    "Obs",
]

type Obs = Mapping[str, Array]

MASK = "action_mask"

UNIT_COLUMNS = (
    "kind",  # 0 for an empty row, then troop, building, spell
    "enemy",
    "card",  # 1 + its place in `Layout.cards`; 0 for a card that is not there
    "x",
    "y",
    "hp",
    "max_hp",
    "flying",
    "deploying",
    "attacking",
    "stunned",
    "status",  # the engine's status bits
)
SPELL_KIND = 3
UNIT_GRID = 64
"""Positions in the default observation are in 64ths of a tile."""

DETAIL_COLUMNS = (
    "type",  # a hash of what the unit itself is, whichever card made it
    "speed",  # 100 is a medium walk
    "damage",
    "damage_rate",
    "reach",
    "splash",
    "hits_air",
    "only_buildings",
    "worth",  # in hundredths of an elixir
    "timer",  # ticks until it has deployed or landed, or for which a spell still lasts
    "stun",  # ticks, of a freeze too
    "ability",  # ticks
    "charge",  # in thousandths
    "shielded",
    "raged",
    "slowed",
    "target",  # 0 for none, then a unit, a crown tower
    "threat",  # the damage a second of all that attack it
    "aim_x",  # from it to its target, or to where it will land
    "aim_y",
)
UNIT_TYPES = 512

CARD_FACTS = (
    "elixir",
    "troop",
    "building",
    "spell",
    "count",
    "hitpoints",
    "damage",
    "damage_rate",
    "speed",
    "reach",
    "splash",
    "flying",
    "hits_air",
    "only_buildings",
    "anywhere",
)

_Extent = Annotated[int, Meta(ge=0, le=100_000)]
_Few = Annotated[int, Meta(ge=0, le=16)]


class Actions(Node, frozen=True, kw_only=True):
    """Action 0 waits, `1 + slot * cells + cell` plays, and the buttons follow.

    A parser that is not a grid counts as one slot whose cells are a single row.
    """

    slots: _Few
    height: _Extent
    width: _Extent
    buttons: _Few = 0
    is_grid: bool = True

    def __post_init__(self) -> None:
        if self.size > 100_000:
            raise Refusal(f"{self.size:,} actions are more than the limit of 100,000")

    @property
    def cells(self) -> int:
        return self.height * self.width

    @property
    def first_button(self) -> int:
        return 1 + self.slots * self.cells

    @property
    def size(self) -> int:
        return self.first_button + self.buttons

    def decode(self, action: Any) -> tuple[Any, Any]:
        """The option and the cell of plays. Options count the slots and then the buttons."""
        slot, cell = divmod(action - 1, self.cells)
        button = action - self.first_button
        return np.where(button < 0, slot, self.slots + button), cell

    def encode(self, option: Any, cell: Any) -> Any:
        """Undo `decode`."""
        button = option - self.slots
        return np.where(button < 0, 1 + option * self.cells + cell, self.first_button + button)

    def fitted(self, mask: Array) -> Array:
        """The mask of an env that has other ability buttons than these actions do."""
        if len(mask) == self.size or not 0 <= len(mask) - self.first_button <= 16:
            return mask
        return np.append(mask, np.zeros(self.buttons, mask.dtype))[: self.size]


class Layout(Node, frozen=True, kw_only=True):
    """Read from the env once, when a run is created."""

    builder: Literal["units", "spatial", "entities", "other"]
    usual: FrozenMap[Array]
    """An opening observation without its masks. Rows are stored as their departures from it."""
    fields: FrozenMap[tuple[int, int]]
    """Start and stop of each named field of `vector`, where those are known."""
    planes: tuple[str, ...] = ()
    """The names of the planes of `spatial`, where those are known."""
    actions: Actions
    cards: tuple[str, ...]
    card_facts: Array
    """float32 [1 + cards, CARD_FACTS], each of about unit size. Row 0 is no card."""
    catalogue: str
    """A hash of the engine's own list of cards."""
    engine: str
    behaviour: FrozenMap[str]
    """Hashes of the boards, masks, observations, rewards and ends of one fixed battle.

    A migration removes those that a newer royalelearn is known to change.
    """
    components: FrozenMap[str] = FrozenMap()
    """What the env is made of, by dotted path: classes, their attributes and hashes of code."""
    skips_builds: bool = True
    """Whether leaving out the observations that nobody reads was seen to change nothing."""

    def differs_in(self, behaviour: Mapping[str, str]) -> list[str]:
        """The aspects in which another env's fixed battle is not this one's."""
        return [name for name, hashed in self.behaviour.items() if behaviour.get(name) != hashed]

    @property
    def has_details(self) -> bool:
        """Whether this is the default observation with its `details`, `cycles` and `timers`."""
        return self.builder == "units" and "details" in self.usual

    @property
    def lacks_details(self) -> bool:
        """Whether this is the default observation without them."""
        return self.builder == "units" and not self.has_details

    @property
    def form(self) -> dict[str, Any]:
        """All that weights depend on for their meaning. Ability buttons may come and go."""
        shapes = {key: (usual.dtype.name, usual.shape) for key, usual in self.usual.items()}
        observations = self.builder, shapes, self.fields, self.planes
        actions = replace(self.actions, buttons=0)
        return {"observations": observations, "actions": actions, "cards": self.cards}
