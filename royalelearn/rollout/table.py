"""Playing one table: the function that every executor maps, and the unit of determinism."""

import threading
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from royalelearn import packed
from royalelearn.batch import LIVE, Battle, Episode, Plan, Rows
from royalelearn.errors import BattleError, Refusal, refuse_if
from royalelearn.layout import Obs
from royalelearn.nets.policy import Policy
from royalelearn.rollout import probe
from royalelearn.rollout.arena import Arena
from royalelearn.rollout.envs import make_env
from royalelearn.rollout.game import Game, Seat
from royalelearn.rollout.rows import Ledger
from royalelearn.rollout.served import Served
from royalelearn.tree import digest

__all__ = ["EnvCode", "Played", "play_table"]

type _Chooser = Policy | Served
type _Waiting = list[tuple[Game, Seat]]

_warm = threading.local()
"""This thread's envs. They are slow to build, and as good as new after a seeded reset."""


class EnvCode(NamedTuple):
    """The code that a plan cannot name."""

    build_env: Callable[[], Any] | None
    opponents: Mapping[str, Any]
    token: int
    """Tells one `build_env` from another after the trip to a worker."""


class Played(NamedTuple):
    rows: Rows
    episodes: list[Episode]


def play_table(plan: Plan, code: EnvCode, card: str = "") -> Played:
    """Play a plan of one table from first tick to last. The result depends on the plan alone.

    Torch networks run on the device `card` of the training process, if one is named.
    """
    (battles,) = plan.tables
    ledger = Ledger(plan)
    games: list[Game] = []
    with ExitStack() as limits:
        policies: dict[str, _Chooser] = {}
        for name, actor in plan.actors.items():
            if card and actor.net.kind != "lanes":
                policies[name] = served = Served(name, actor, plan.layout, card, 2 * len(battles))
                limits.callback(served.close)
            else:
                policies[name] = policy = Policy(actor, plan.layout)
                limits.enter_context(policy.ops.on_one_thread())
        arenas = _arenas(plan, code, len(battles))
        with _blaming(lambda: battles[len(games)]):
            for battle, arena in zip(battles, arenas, strict=True):
                games.append(Game(plan, battle, arena, code.opponents))
        while waiting := _run_on(games):
            for player, seats in waiting.items():
                uniforms = np.array(
                    [seat.rng.random(2) if seat.has_choice else (0, 0) for _, seat in seats]
                )
                frames = _frames(seats, plan)
                chosen = policies[player].choose(frames, uniforms, plan.temperature)
                for (_, seat), action in zip(seats, chosen[0].tolist(), strict=True):
                    seat.action = action
                if player == LIVE:
                    ledger.add(seats, frames[0], chosen)
        if cut := [(g, seat) for g in games if g.truncated for seat in g.seats if seat.rows]:
            _bootstrap(cut, policies[LIVE], plan)
    return Played(ledger.rows(games), [game.episode() for game in games])


def _run_on(games: Sequence[Game]) -> dict[str, _Waiting]:
    """Take the actions just chosen, and bring every game to its next choice."""
    waiting = defaultdict(list)
    with _blaming(lambda: game.battle):
        for game in games:
            for seat in game.run_on():
                waiting[seat.player].append((game, seat))
    return waiting


def _frames(waiting: _Waiting, plan: Plan) -> list[Obs]:
    by_age = zip(*(seat.frames for _, seat in waiting), strict=True)
    return [packed.stack(observations, plan.layout) for observations in by_age]


def _bootstrap(cut: _Waiting, policy: _Chooser, plan: Plan) -> None:
    """Where a battle was cut short, the critic says what the rest would have been worth."""
    for game, seat in cut:
        seat.see(game.arena.for_network(seat.index))
    *_, values = policy.choose(_frames(cut, plan), np.zeros((len(cut), 2)))
    for (_, seat), value in zip(cut, values, strict=True):
        seat.final_value = value


@contextmanager
def _blaming(current: Callable[[], Battle]) -> Iterator[None]:
    try:
        yield
    except Refusal:
        raise
    except Exception as error:
        battle = current()
        raise BattleError(
            f"Battle {battle.ordinal} (seed {battle.seed}, {' against '.join(battle.players)}) "
            f"failed:\n\n{traceback.format_exc()}"
        ) from error


def _arenas(plan: Plan, code: EnvCode, count: int) -> list[Arena]:
    layout = plan.layout
    key = digest((plan.env, layout.behaviour, layout.cards, layout.skips_builds, code.token))

    def build() -> Arena:
        return Arena(make_env(plan.env, code.build_env, layout.cards), layout.skips_builds)

    if getattr(_warm, "key", None) != key:
        first = build()
        found = probe.behaviour(first)
        refuse_if(
            (
                f"its {aspect} differ"
                for aspect in found
                if found[aspect] != layout.behaviour.get(aspect)
            ),
            "The env no longer does what it did when this state was made",
            "Restore its code, or go on with `royalelearn resume --allow-identity-drift`.",
        )
        _warm.key, _warm.arenas = key, [first]
    arenas: list[Arena] = _warm.arenas
    arenas += [build() for _ in range(count - len(arenas))]
    return arenas[:count]
