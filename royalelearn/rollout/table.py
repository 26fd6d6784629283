"""Playing one table: the function that every executor maps, and the unit of determinism."""

import threading
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import NamedTuple

import numpy as np

from royalelearn import packed
from royalelearn.batch import LIVE, Battle, Episode, Plan, Rows
from royalelearn.errors import BattleError, Refusal, refuse_if
from royalelearn.layout import Obs
from royalelearn.nets.blas import one_thread
from royalelearn.nets.policy import Policy
from royalelearn.nets.waiting import length as wait_length
from royalelearn.rollout.env import fingerprint, guests
from royalelearn.rollout.env.building import make_env, spare_engine
from royalelearn.rollout.env.wrapper import BattleEnv, View
from royalelearn.rollout.game import Game, Seat
from royalelearn.rollout.lookahead import Lookahead
from royalelearn.rollout.remote_policy import RemotePolicy
from royalelearn.rollout.rows import RowBuffer
from royalelearn.rollout.user_code import Parcel
from royalelearn.tree import digest

__all__ = ["EnvCode", "Played", "play_table"]

type _Chooser = Policy | RemotePolicy | Lookahead
type _Waiting = list[tuple[Game, Seat]]

_warm = threading.local()
"""This thread's envs. They are slow to build, and as good as new after a seeded reset."""


class EnvCode(NamedTuple):
    """The user's code. Envs are built anew whenever the first parcel changes."""

    build_env: Parcel
    opponents: Parcel


class Played(NamedTuple):
    """One table's share of a batch."""

    rows: Rows
    episodes: list[Episode]


@one_thread()
def play_table(
    plan: Plan,
    code: EnvCode,
    gpu: str = "",
    watch: Callable[[BattleEnv], AbstractContextManager[None]] | None = None,
) -> Played:
    """Play a plan of one table from first tick to last. The result depends on the plan alone.

    Torch networks run on the device `gpu` of the training process, if one is named. `watch` is
    entered for each battle once it is dealt.
    """
    (battles,) = plan.tables
    buffer = RowBuffer(plan)
    games: list[Game] = []
    with ExitStack() as limits:
        policies: dict[str, _Chooser] = {}
        for name, actor in plan.actors.items():
            if gpu and actor.net.kind != "lanes" and name not in plan.lookaheads:
                policies[name] = remote = RemotePolicy(name, plan, gpu)
                limits.callback(remote.close)
            else:
                policies[name] = policy = Policy(actor, plan.layout, None, plan.long_waits)
                limits.enter_context(policy.ops.on_one_thread())
                if name in plan.lookaheads:
                    policies[name] = Lookahead(policy, plan.lookaheads[name])
        envs = _envs(plan, code, len(battles))
        with _blaming(lambda: battles[len(games)]):
            for battle, battle_env in zip(battles, envs, strict=True):
                battle_env.seat([_guest(plan, code, battle_env, name) for name in battle.players])
                games.append(Game(plan, battle, battle_env, code.opponents.value))
                if watch:
                    limits.enter_context(watch(battle_env))
        while waiting := _run_on(games):
            for player, seats in waiting.items():
                uniforms = np.array(
                    [seat.rng.random(2) if seat.has_choice else (0, 0) for _, seat in seats]
                )
                frames = _frames(seats)
                chosen = policies[player].choose(
                    frames, uniforms, plan.temperatures.get(player, 1.0)
                )
                # The log-probability of a wait says how likely a play was.
                waits = wait_length(np, -np.expm1(chosen[1]), seats[0][1].max_wait)
                for (game, seat), *choice in zip(seats, chosen[0], waits, strict=True):
                    game.choose(seat, *map(int, choice))
                if player == LIVE:
                    buffer.add(seats, frames[0], chosen)
        if cut := [(g, seat) for g in games if g.truncated for seat in g.seats if seat.rows]:
            _bootstrap(cut, policies[LIVE])
    return Played(buffer.rows(games), [game.episode() for game in games])


def _guest(plan: Plan, code: EnvCode, host: BattleEnv, player: str) -> View | None:
    if (config := plan.guests.get(player)) is None:
        return None
    layout = plan.actors[player].layout if player in plan.actors else None
    key = digest(
        (config, layout, code.opponents.key if config.factory or config.code_names[1:] else "")
    )
    if key not in host.guests:
        function = code.opponents.value.get(guests.function_key(player))
        host.guests[key] = guests.view(host, config, layout, function)
    return host.guests[key]


def _run_on(games: Sequence[Game]) -> dict[str, _Waiting]:
    """Take the actions just chosen, and bring every game to its next choice."""
    waiting = defaultdict(list)
    with _blaming(lambda: game.battle):
        for game in games:
            for seat in game.run_on():
                waiting[seat.player].append((game, seat))
    return waiting


def _frames(waiting: _Waiting) -> list[Obs]:
    by_age = zip(*(seat.frames for _, seat in waiting), strict=True)
    return [packed.stack(observations, waiting[0][1].layout) for observations in by_age]


def _bootstrap(cut: _Waiting, policy: _Chooser) -> None:
    """Where a battle was cut short, the critic says what the rest would have been worth."""
    for game, seat in cut:
        seat.see(game.battle_env.for_network(seat.index))
    *_, values = policy.choose(_frames(cut), np.zeros((len(cut), 2)))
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


def _envs(plan: Plan, code: EnvCode, count: int) -> list[BattleEnv]:
    layout = plan.layout
    key = digest((plan.env, layout, code.build_env.key))

    def build(place: int) -> BattleEnv:
        env = make_env(plan.env, code.build_env.value, layout, engine=spare_engine(place))
        return BattleEnv(env, layout.skips_builds)

    if getattr(_warm, "key", None) != key:
        _warm.key, _warm.envs = None, [build(0)]
        refuse_if(
            (
                f"its {aspect} differ"
                for aspect in layout.differs_in(fingerprint.behaviour(*_warm.envs))
            ),
            "The env no longer does what it did when this state was made",
            "Restore its code and settings, make a new state, or resume the run.",
        )
        _warm.key = key
    envs: list[BattleEnv] = _warm.envs
    envs += [build(place) for place in range(len(envs), count)]
    return envs[:count]
