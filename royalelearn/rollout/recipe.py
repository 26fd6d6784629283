"""Writing down an env that came from a Python function, so that its bot can play without it."""

from inspect import signature
from typing import Any

from msgspec.structs import replace
from royalegym import ClashParallelEnv, CombinedReward

from royalelearn.config.experiment import UNNAMED, Component, EnvConfig
from royalelearn.errors import Refusal
from royalelearn.layout import Layout
from royalelearn.rollout import envs, probe
from royalelearn.rollout.arena import Arena
from royalelearn.tree import build

__all__ = ["for_playing", "write_down"]

_ATTRIBUTES = {"termination_cond": "termination", "truncation_cond": "truncation"}


def _described(part: Any, kind: type) -> dict[str, Any]:
    """A user's class gets a name in angle brackets, which nothing will build."""
    name = type(part).__name__
    if type(part) not in envs.stock(kind).values():
        return {"name": f"<{name}>"}
    args = {
        key: value
        for key, value in part.config().items()
        if key in signature(type(part)).parameters
    }
    if isinstance(part, CombinedReward):
        args["terms"] = [[_described(term, kind), weight] for term, weight in part.terms]
    if "conditions" in args:
        args["conditions"] = [_described(condition, kind) for condition in part.conditions]
    return {"name": name, "args": args}


def write_down(env: ClashParallelEnv, layout: Layout) -> EnvConfig:
    """Its components by name. If they alone would make another env, nothing is written down."""
    parts = {slot: getattr(env, _ATTRIBUTES.get(slot, slot)) for slot in envs.KINDS}
    components: dict[str, Any] = {
        slot: build(_described(part, envs.KINDS[slot]), Component)
        for slot, part in parts.items()
        if part
    }
    delay = getattr(env.engine, "command_delay_ticks", (0, 0))[0]
    recipe = EnvConfig(
        factory=UNNAMED, decision_ms=env.decision_ms, command_delay_ticks=delay, **components
    )
    playable = for_playing(recipe)
    if playable.unnamed_parts:
        return recipe
    try:
        found = probe.behaviour(Arena(envs.make_env(playable), skips_builds=False))
    except Refusal:
        return EnvConfig(factory=UNNAMED)
    differing = {aspect for aspect in found if found[aspect] != layout.behaviour[aspect]}
    return (
        recipe
        if differing <= ({"rewards"} if recipe.unnamed_parts else set())
        else EnvConfig(factory=UNNAMED)
    )


def for_playing(config: EnvConfig) -> EnvConfig:
    """Scoring and replaying never read the reward, so one that cannot be rebuilt may go."""
    return replace(config, reward_fn=None) if config.unnamed_parts else config
