"""Somebody else's battles as rows of a student: what it would have seen, and what they did."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from royalegym import load_trace
from royalegym.action import GridActionParser
from royalegym.protocol import BattleState, DeployCommand, to_own

from royalelearn import packed
from royalelearn.batch import TERMINATED, Episode, Rows
from royalelearn.config.experiment import EnvConfig
from royalelearn.errors import Refusal
from royalelearn.layout import Layout, Obs
from royalelearn.rollout.env import building, dealing, guests
from royalelearn.rollout.env.wrapper import BattleEnv, View

__all__ = ["Demonstration", "Student", "rows", "trace_decks"]


class Demonstration(NamedTuple):
    """A battle that can be played again, and the seats to learn from."""

    battle: Episode | str
    """Or the path of a royalegym trace."""
    seats: tuple[int, ...]
    env: EnvConfig
    layout: Layout
    """Of the env that it is played again on."""


class Student(NamedTuple):
    """How the bot that is being fitted observes and acts."""

    env: EnvConfig
    layout: Layout


class _Dubbed:
    """A parser with the student's masks and the teacher's taps."""

    def __init__(self, student: Any) -> None:
        self.action_mask = student.action_mask
        self.taps: list[DeployCommand | None] = [None, None]

    def parse(self, _action: int, _state: BattleState, team: int) -> DeployCommand | None:
        return self.taps[team]


def rows(demonstrations: Sequence[Demonstration], student: Student) -> Rows:
    """A row for each choice. A tap counts as the nearest that the student could have made."""
    return packed.concatenate(
        [each for shown in demonstrations for each in _replayed(shown, student)]
    )


def trace_decks(path: str) -> list[tuple[str, ...]]:
    """Blue's and red's cards in a trace, if it tells."""
    header = _trace(path).header
    if not header.setup:
        return []
    forms = header.setup.forms or [[], []]
    return [
        dealing.held(*deck, header.cards) for deck in zip(header.setup.decks, forms, strict=True)
    ]


def _trace(path: str) -> Any:
    try:
        return load_trace(path)
    except (OSError, ValueError) as error:
        raise Refusal(f"Cannot read {path} as a royalegym trace: {error}") from None


def _replayed(shown: Demonstration, student: Student) -> list[Rows]:
    host = BattleEnv(
        building.make_env(shown.env, None, shown.layout, engine=building.spare_engine()), True
    )
    view, env = guests.view(host, student.env, student.layout, None), host.env
    if not isinstance(view.parser, GridActionParser):
        raise Refusal("A clone needs tile actions, since taps have to be turned into actions.")
    dubbed = _Dubbed(view.parser)
    host.seat([View(view.builder, dubbed, view.skips)] * 2)
    if isinstance(battle := shown.battle, Episode):
        host.reset(battle.battle.seed, 1.0, battle.battle.decks)
        logs = [dict(side.plays[:, :2].tolist()) for side in battle.sides]
        steps, ending = battle.steps, None
    else:
        trace = _trace(battle)
        _start(host, trace, battle)
        steps, ending = len(trace.steps), trace.result

    made: list[list[tuple[Obs, int, int]]] = [[], []]
    for decision in range(steps):
        if not env.agents:
            break
        state = env.battle_state
        for seat in (0, 1):
            if isinstance(battle, Episode):
                tap = host.own.parser.parse(logs[seat].get(decision, 0), state, seat)
            else:
                tap = next((c for c in trace.steps[decision].commands if c.team == seat), None)
            dubbed.taps[seat], mask = tap, host.mask(seat)
            if seat in shown.seats and mask[1:].any():
                made[seat].append(
                    (host.for_network(seat), _action(tap, mask, student, env), decision)
                )
        host.step(0, 0)
    if ending and int(ending.final_hash, 16) != env.engine.state_hash():
        raise Refusal(
            f"{battle} does not replay here. It may be from another engine, env.client or "
            "env.command_delay_ticks."
        )
    return [_rows(made[seat], seat, student.layout) for seat in shown.seats]


def _start(host: BattleEnv, trace: Any, path: str) -> None:
    header, engine = trace.header, host.env.engine
    if lengths := {step.ticks for step in trace.steps} - {host.env.decision_ticks}:
        milliseconds = min(lengths) * header.tick_ms
        raise Refusal(f"{path} has decisions of {milliseconds} ms, which is not env.decision_ms.")
    try:
        if header.setup:
            engine.reset(header.seed, header.setup)
        host.restore(header.snapshot or engine.save_state())
    except ValueError as error:
        raise Refusal(f"{path} cannot be started on this engine: {error}") from None


def _action(tap: DeployCommand | None, mask: Any, student: Student, env: Any) -> int:
    """A tap that the student has no action for counts as a wait."""
    actions = student.layout.actions
    if tap is None or tap.hand_slot >= actions.slots + actions.buttons:
        return 0
    cells = np.arange(actions.cells if tap.hand_slot < actions.slots else 1)
    candidates = np.ravel(actions.encode(tap.hand_slot, cells))
    arena = env.engine.arena()
    x, y = np.array(to_own(arena, tap.team, tap.x, tap.y)) * actions.width / arena.width
    distance = np.hypot(cells % actions.width + 0.5 - x, cells // actions.width + 0.5 - y)
    nearest = candidates[np.where(mask[candidates], distance, np.inf).argmin()]
    return int(nearest) if mask[nearest] else 0


def _rows(made: Sequence[tuple[Obs, int, int]], seat: int, layout: Layout) -> Rows:
    size = len(made)
    zeros, end = np.zeros(size), np.zeros(size, np.int8)
    end[-1:] = TERMINATED
    return Rows(
        obs=packed.pack(packed.stack([obs for obs, _, _ in made], layout), layout),
        action=np.array([action for _, action, _ in made], np.int32),
        decision=np.array([decision for _, _, decision in made], np.int32),
        end=end,
        battle=np.zeros(size, np.int64),
        seat=np.full(size, seat, np.int8),
        choice=np.ones(size, bool),
        **dict.fromkeys(("log_prob", "value", "next_value"), zeros.astype(np.float32)),
        **dict.fromkeys(("reward", "undiscounted", "discount"), zeros),
    )
