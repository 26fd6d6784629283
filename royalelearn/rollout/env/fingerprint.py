"""Reading an env's layout, and what it does, from one fixed battle."""

import hashlib
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from gymnasium import spaces
from royalegym import ClashParallelEnv, EntityListObsBuilder, SpatialObsBuilder, TileActionParser
from royalegym.action import GridActionParser

from royalelearn import advice
from royalelearn.errors import Refusal, refuse_if
from royalelearn.layout import MASK, Actions, Layout
from royalelearn.rollout.env.facts import fact_table
from royalelearn.rollout.env.internals import engine_build_digest
from royalelearn.rollout.env.masks import CachedTileParser
from royalelearn.rollout.env.wrapper import BattleEnv, can_skip
from royalelearn.rollout.observation import UnitObsBuilder
from royalelearn.tree import Array, FrozenMap, sha256

__all__ = ["behaviour", "describe", "rewards"]

_DECISIONS = 700
_MASKS = MASK, "mask_planes", "ability_ready"
"""royalegym gives the mask again in these other shapes, so only the first is stored."""
_BUILDERS: dict[type, Any] = {
    UnitObsBuilder: "units",
    SpatialObsBuilder: "spatial",
    EntityListObsBuilder: "entities",
}
_COMPONENTS = {
    "start": "state_mutator",
    "masks": "action_parser",
    "ends": "termination_cond",
    "boards": "engine",
    "observations": "obs_builder",
    "rewards": "reward_fn",
}


def _trace(battle_env: BattleEnv) -> Iterator[tuple[str, bytes]]:
    """What happens in the fixed battle, each cause before its effects."""
    rng = np.random.default_rng(0)
    try:
        battle_env.reset(seed=0, gamma=1.0)
    except ValueError as error:
        raise Refusal(f"The env cannot start a battle: {error}") from error
    yield "start", msgspec.json.encode(battle_env.env.battle_state)
    for _ in range(_DECISIONS):
        actions = []
        for seat in (0, 1):
            mask = battle_env.mask(seat)
            yield "masks", mask.tobytes()
            legal = np.flatnonzero(mask != 0)
            actions.append(int(rng.choice(legal)) if len(legal) > 1 and rng.random() < 0.3 else 0)
            # Few enough that most builds are skipped, and that memories are put to the test.
            if actions[-1]:
                _check_mask(battle_env, seat)
                obs = battle_env.observation(seat)
                yield "observations", b"".join(obs[key].tobytes() for key in sorted(obs))
        rewards, terminated, truncated = battle_env.step(*actions)
        yield "boards", str(battle_env.env.engine.state_hash()).encode()
        yield "ends", bytes([bool(terminated), bool(truncated)])
        yield "rewards", np.array(list(rewards.values()), np.float32).tobytes()
        if terminated or truncated:
            return


def _check_mask(battle_env: BattleEnv, seat: int) -> None:
    parser, state = battle_env.env.action_parser, battle_env.env.battle_state
    if type(parser) is CachedTileParser and not battle_env.own.skips:
        stock = TileActionParser.action_mask(parser, state, seat)
        if not np.array_equal(stock, battle_env.mask(seat)):
            way_on = advice.setting("env.action_parser", "TileActionParser")
            raise Refusal(f"Our cached masks are not this royalegym's. Use its own, with {way_on}")


def _fingerprints(battle_env: BattleEnv) -> list[tuple[str, bytes]]:
    return [(aspect, hashlib.sha256(data).digest()) for aspect, data in _trace(battle_env)]


def _summary(fingerprints: list[tuple[str, bytes]]) -> FrozenMap[str]:
    joined = {
        a: b"".join(data for aspect, data in fingerprints if aspect == a) for a in _COMPONENTS
    }
    return FrozenMap({a: hashlib.sha256(data).hexdigest()[:16] for a, data in joined.items()})


def behaviour(battle_env: BattleEnv) -> FrozenMap[str]:
    """`Layout.behaviour` of this env."""
    return _summary(_fingerprints(battle_env))


def rewards(battle_env: BattleEnv) -> Array:
    """All that is paid in the fixed battle."""
    paid = (data for aspect, data in _trace(battle_env) if aspect == "rewards")
    return np.frombuffer(b"".join(paid), np.float32)


def describe(env: ClashParallelEnv) -> Layout:
    """Play the fixed battle twice, the second time skipping builds, and refuse if they differ."""
    builder, actions = env.obs_builder, _actions(env)
    space = env.observation_space("blue")
    if not isinstance(space, spaces.Dict) or MASK not in space.spaces:
        raise Refusal(f"{type(builder).__name__} must declare a Dict of Boxes with an {MASK!r}")
    battle_env = BattleEnv(env, skips_builds=False)
    plain = _fingerprints(battle_env)
    battle_env.set_skipping(True)
    skips_builds = _fingerprints(battle_env) == plain
    battle_env.set_skipping(False)
    if not skips_builds:
        _refuse_unless_repeatable(battle_env, plain, _fingerprints(battle_env))
    battle_env.reset(seed=0, gamma=1.0)
    opening = battle_env.observation(0)
    usual = {k: opening[k].astype(box.dtype) for k, box in space.items() if k not in _MASKS}
    refuse_if(
        (
            f"{k!r} is declared {space[k].shape} and built {v.shape}"
            for k, v in usual.items()
            if v.shape != space[k].shape
        ),
        f"{type(builder).__name__} does not build what it declares",
    )
    kind = _BUILDERS.get(type(builder), "other")
    fields = {} if kind == "other" else builder.vector_offsets()
    catalogue = {card.name: card for card in env.engine.cards()}
    names = getattr(builder, "vocabulary", ()) if kind == "units" else ()
    return Layout(
        builder=kind,
        usual=FrozenMap(usual),
        fields=FrozenMap({name: (at.start, at.stop) for name, at in fields.items()}),
        planes=tuple(builder.channel_names()) if kind == "spatial" else (),
        actions=actions,
        cards=names or tuple(catalogue),
        card_facts=fact_table([catalogue.get(name) for name in names or catalogue]),
        catalogue=sha256(msgspec.json.encode(env.engine.cards()))[:16],
        engine=f"{type(env.engine).__name__} {engine_build_digest(env.engine) or ''}".strip(),
        behaviour=_summary(plain),
        skips_builds=skips_builds and can_skip(builder),
    )


def _refuse_unless_repeatable(
    battle_env: BattleEnv, first: list[tuple[str, bytes]], again: list[tuple[str, bytes]]
) -> None:
    for (aspect, data), repeated in zip(first, again, strict=False):
        if (aspect, data) != repeated:
            suspects = [
                battle_env.parts.get(_COMPONENTS[aspect], battle_env.env.engine),
                battle_env.env.truncation if aspect == "ends" else None,
            ]
            name = " or ".join(
                type(suspect).__name__ for suspect in suspects if suspect is not None
            )
            raise Refusal(
                f"One battle was played twice with the same seed and actions, and its {aspect} "
                f"differed. {name} carries state from one battle to the next or has randomness of "
                "its own, so a run could not be resumed exactly. Clear its state in reset(), and "
                "draw random numbers only from the generator that royalegym passes in."
            )


def _actions(env: ClashParallelEnv) -> Actions:
    parser = env.action_parser
    size, shape = int(parser.space.n), parser.mask_plane_shape()
    if parser.noop() != 0 or size < 2:
        raise Refusal(f"{type(parser).__name__} must have the no-op as action 0, and others too")
    if shape is None or not isinstance(parser, GridActionParser):
        return Actions(slots=1, height=1, width=size - 1, is_grid=False)
    slots, height, width = shape
    return Actions(
        slots=slots, height=height, width=width, buttons=size - 1 - slots * height * width
    )
