"""The working pool of frozen opponents."""

from collections.abc import Collection, Mapping

import numpy as np
from msgspec.structs import replace

from royalelearn.batch import Actor
from royalelearn.nets.policy import without_critic
from royalelearn.state import Snapshot
from royalelearn.tree import FrozenMap, digest

__all__ = ["evict", "freeze"]


def freeze(actor: Actor, name: str, env_steps: int) -> Snapshot:
    """The actor without its critic, in half precision."""
    largest = np.finfo(np.float16).max
    weights = {
        key: value.clip(-largest, largest).astype(np.float16)
        for key, value in without_critic(actor.weights).items()
    }
    frozen = replace(actor, weights=FrozenMap(weights))
    return Snapshot(name=name, env_steps=env_steps, digest=digest(frozen), actor=frozen)


def evict(
    pool: tuple[Snapshot, ...], size: int, elo: Mapping[str, float], keep: Collection[str]
) -> tuple[Snapshot, ...]:
    """Shrink the pool to `size`, each time dropping the member whose rating leaves the least gap.

    The first snapshot stays, and so do those named in `keep`.
    """
    while len(pool) > size:
        ranked = sorted(pool, key=lambda member: elo.get(member.name, 0.0))
        levels = np.array([-1e9, *(elo.get(member.name, 0.0) for member in ranked), 1e9])
        gaps = {
            member.name: gap
            for member, gap in zip(ranked, levels[2:] - levels[:-2], strict=True)
            if member is not pool[0] and member.name not in keep
        }
        if not gaps:
            break
        leaving = min(gaps, key=gaps.__getitem__)
        pool = tuple(member for member in pool if member.name != leaving)
    return pool
