"""Saved bots as members of a new run's pool."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from msgspec.structs import replace

from royalelearn.config.experiment import UNNAMED, EnvConfig
from royalelearn.kernels import pool
from royalelearn.layout import Layout
from royalelearn.rollout import players
from royalelearn.rollout.env.recipe import for_playing
from royalelearn.state import SavedBot, Snapshot
from royalelearn.storage import bots

__all__ = ["members"]


def members(
    saved: Sequence[tuple[str, SavedBot]],
    env: EnvConfig,
    layout: Layout,
    build_env: Callable[[], Any] | None,
) -> list[Snapshot]:
    """Each keeps its own observation, and its deck if it knows only one. `saved` has paths."""
    found, own = [], cache(lambda: players.of_env("this run", env, layout, build_env))
    for at, (path, bot) in enumerate(saved):
        member = pool.freeze(replace(bot.actor, layout=bot.layout), f"seed:{at}", 0)
        if _needs_its_function(bot.env):
            bots.refuse_other_layout(bot.layout, layout, f"{path} cannot play in this run")
        else:
            run, guest = own(), players.of_bot(path, bot)
            players.refuse_other_rules([run, guest])
            member = replace(
                member,
                env=None if guest.sees_as(run) else guest.env,
                deck=guest.decks[0] if len(guest.decks) == 1 else None,
            )
        found.append(member)
    return found


def _needs_its_function(env: EnvConfig) -> bool:
    """No file holds such an env, so its bot can play only where it sees as the run does."""
    return env.factory == UNNAMED and bool(for_playing(env).unnamed_parts or not env.obs_builder)
