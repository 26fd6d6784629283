"""What a run's logs say, boiled down for a report."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from royalelearn.batch import Episode, script_of
from royalelearn.kernels.matchups import own_seats
from royalelearn.kernels.metrics import declaration
from royalelearn.rollout.env.cards import game_name
from royalelearn.state import State
from royalelearn.storage import checkpoint, folders, logs
from royalelearn.tree import Array

__all__ = ["History", "read"]

X_AXIS = "run/cumulative_env_steps"
RECENT_BATTLES = 1000
_POINTS, _MOST_OWN = 80, 40


class History(NamedTuple):
    """One run."""

    name: str
    state: State
    curves: dict[str, Array]
    """For each metric, its means over up to 80 stretches of the run, NaN where unmeasured."""
    totals: dict[str, float]
    placements: dict[str, Array]
    """For each card, the most played first: [height, width] counts over the recent battles."""
    matchups: list[tuple[str, str, float]]
    """The own deck, the opposing one and the score, for recent battles against networks."""
    seats: list[tuple[Episode, int]]
    """The recent battles' learning seats that held the user's deck."""
    alarms: list[logs.Row]


def read(run: Path, metrics: Sequence[str]) -> History:
    """With `metrics`, and any that the user's own parts report. `run` may still be training."""
    newest = folders.locate(run)
    state, home = checkpoint.peek(newest), folders.run_of(newest) or newest
    folders.refuse_links(home)
    rows = (row for _, row in islice(logs.backwards(home / logs.METRICS), _POINTS))
    own = sorted(name for name in set().union(*rows) if not declaration(name))
    names = [X_AXIS, *metrics, *own[:_MOST_OWN]]
    table = _table(home / logs.METRICS, names)
    starts = np.unique(np.linspace(0, len(table), _POINTS, endpoint=False).astype(int))
    means = table
    if len(table):
        counts = np.add.reduceat(~np.isnan(table), starts, dtype=int)
        means = np.add.reduceat(np.nan_to_num(table), starts) / np.where(counts, counts, np.nan)
    source = home / logs.EPISODES
    recent = [
        logs.episode(row, source) for _, row in islice(logs.backwards(source), RECENT_BATTLES)
    ]
    seats = [(each, at) for each in recent for at in own_seats(each.battle, state.config.env)]
    return History(
        name=home.resolve().name,
        state=state,
        curves=dict(zip(names, means.T, strict=True)),
        totals=dict(zip(names, np.nansum(table, 0).tolist(), strict=True)),
        placements=_placements(seats, state),
        matchups=[
            (own.name if own else "yours", opposing.name, episode.sides[seat].score)
            for episode, seat in seats
            for own, opposing in [(episode.battle.decks[seat], episode.battle.decks[1 - seat])]
            if opposing and not script_of(episode.battle.players[1 - seat])
        ],
        seats=seats,
        alarms=[row for _, row in islice(logs.backwards(home / logs.ALARMS), 100)][::-1],
    )


def _table(path: Path, names: Sequence[str]) -> Array:
    """Decoding only the wanted keys is what keeps a log of 100,000 rows quick."""
    fields: list[Any] = [(f"f{at}", float | None, None) for at in range(len(names))]
    keys = {f"f{at}": name for at, name in enumerate(names)}
    decoder, rows = msgspec.json.Decoder(msgspec.defstruct("Row", fields, rename=keys)), []
    if path.is_file():
        with path.open("rb") as file:
            for line in file:
                try:
                    rows.append(msgspec.structs.astuple(decoder.decode(line)))
                except (ValueError, RecursionError):
                    continue  # torn by a kill, or still being written
    return np.array(rows, float).reshape(-1, len(names))


def _placements(seats: Sequence[tuple[Episode, int]], state: State) -> dict[str, Array]:
    actions, cards = state.layout.actions, state.layout.cards
    cells: dict[str, Counter[int]] = defaultdict(Counter)
    for episode, seat in seats:
        _, played, card_places = episode.sides[seat].plays.T
        for option, cell, card in zip(*actions.decode(played), card_places, strict=True):
            if option < actions.slots and 0 <= card < len(cards):
                cells[game_name(cards[card])][cell] += 1
    return {
        card: np.bincount(list(used), list(used.values()), actions.cells).reshape(
            actions.height, -1
        )
        for card, used in sorted(cells.items(), key=lambda item: -item[1].total())
    }
