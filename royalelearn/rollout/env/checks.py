"""Checks and yardsticks that need royalegym itself: masks against the engine, and stock speed."""

import time
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import royalegym
from royalegym.action import GridActionParser, mask_disagreements

from royalelearn.config.experiment import EnvConfig
from royalelearn.layout import MASK
from royalelearn.rollout.env import building, dealing

__all__ = ["mask_problems", "step_stock"]

_STOCK_BATTLES = 8


def mask_problems(env: royalegym.ClashParallelEnv) -> Iterator[str]:
    """Where, along one battle, the mask and the engine disagree about an action."""
    player, rng = royalegym.RandomLegalOpponent(0.9), np.random.default_rng(0)
    obs, _ = env.reset(seed=0)
    for decision in range(700):
        parser, state = env.action_parser, env.battle_state
        if decision % 25 == 0 and isinstance(parser, GridActionParser):
            for team in (0, 1):
                # A mask may offer less than the engine takes, as some parsers do on purpose.
                if wrong := [
                    a
                    for a, offered, _ in mask_disagreements(env.engine, parser, state, team)
                    if offered
                ]:
                    yield f"at tick {state.tick} the engine would refuse the actions {wrong[:5]}"
        obs, *_ = env.step({seat: player.act(obs[seat], obs[seat][MASK], rng) for seat in obs})
        yield from (
            f"the engine refused a legal action at tick {r.tick}"
            for r in env.last_results
            if r.status
        )
        if not env.agents:
            return


class _Stock:
    """royalegym's own vector env with random players, and a stopwatch on its engines."""

    def __init__(self, config: EnvConfig) -> None:
        cards = building.spare_engine()("").cards()
        buttons = dealing.deals_buttons(dealing.dealer(config, cards), cards)

        def make_env() -> royalegym.ClashParallelEnv:
            parser = royalegym.TileActionParser(ability_buttons=buttons)
            return royalegym.make_env(
                state_mutator=dealing.dealer(config, cards), action_parser=parser
            )

        self.vector = royalegym.ClashSelfPlayVecEnv(_STOCK_BATTLES, make_env, viser=None)
        self.obs, _ = self.vector.reset(seed=0)
        self.rng, self.in_engine = np.random.default_rng(0), 0.0
        for env in self.vector.envs:
            env.engine.step = self._timed(env.engine.step)  # type: ignore[method-assign]

    def _timed(self, step: Any) -> Any:
        def timed(*args: Any) -> Any:
            start = time.perf_counter()
            results = step(*args)
            self.in_engine += time.perf_counter() - start
            return results

        return timed


_stock = cache(_Stock)


def step_stock(seconds: float, config: EnvConfig) -> tuple[int, float, float]:
    """Step stock royalegym with no learner: env steps, seconds, and seconds inside the engine."""
    stock, player = _stock(config), royalegym.RandomLegalOpponent(0.75)
    steps, stock.in_engine, start = 0, 0.0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        actions = [player.act({}, mask, stock.rng) for mask in stock.obs[MASK]]
        stock.obs, *_ = stock.vector.step(actions)
        steps += _STOCK_BATTLES
    return steps, time.perf_counter() - start, stock.in_engine
