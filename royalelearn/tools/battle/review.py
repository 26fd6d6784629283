"""A finished battle, with what a bot made of each moment."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import Any

import numpy as np

from royalelearn import packed
from royalelearn.batch import Episode, script_of
from royalelearn.errors import Refusal
from royalelearn.kernels import odds
from royalelearn.layout import MASK, Actions, Obs
from royalelearn.nets import distribution
from royalelearn.nets.policy import Policy, push
from royalelearn.rollout.env import guests, replay
from royalelearn.rollout.env.frames import Camera, every_tick
from royalelearn.rollout.env.wrapper import BattleEnv
from royalelearn.rollout.players import Player
from royalelearn.tools.matches import Match
from royalelearn.tree import Array

__all__ = ["review", "swings"]

_FRAME_TICKS = 5
_AT_ONCE = 16
_MOST_CELLS = 40
_SWINGS, _SWING_TICKS, _LEAST_SWING = 5, 120, 0.05


def review(
    match: Match, episode: Episode, bot: Player | None, seat: int, bottom: int, env: Any = None
) -> dict[str, Any]:
    """A review page's data. `bot` looks from `seat`, and the seat `bottom` is drawn nearest."""
    host = BattleEnv(env or match.make_env(), skips_builds=True)
    camera, frames, choices = Camera(host.env.engine, bottom), list[Any](), list[Any]()
    views = guests.replaying(host, episode.battle.players, match.parsers)
    actor = bot and bot.actor
    if bot and bot.env and actor:
        views[seat] = guests.view(host, bot.env, bot.layout, bot.build_env)
    stack: deque[Obs] = deque(maxlen=actor.frame_stack if actor else 1)

    def film(state: Any) -> None:
        frames.append(camera.frame(state) | {"other": camera.hand(state.players[1 - bottom])})

    def look() -> None:
        has_choice = host.mask(seat)[1:].any()
        if actor and (has_choice or actor.stacks_forced):
            push(stack, host.for_network(seat))
            if has_choice:
                choices.append((host.env.battle_state.tick, list(stack)))

    try:
        host.seat(views)
        host.reset(episode.battle.seed, 1.0, episode.battle.decks)
        film(host.env.battle_state)
        with every_tick(host.env.engine, film, _FRAME_TICKS):
            look()
            for _ in replay.steps(host, episode):
                look()
    except ValueError as error:
        raise Refusal(f"The battle does not replay with this bot's actions: {error}") from None
    finally:
        host.set_skipping(False)
    if (
        host.env.episode_stats(host.env.battle_state, seat)["own_tower_hp_frac"]
        != episode.sides[seat].tower_health
    ):
        raise Refusal("The battle does not replay on this env, with this bot's actions.")

    thoughts = list(_thoughts(bot, choices)) if bot and choices else []
    curve = [(each["tick"], each["chance"]) for each in thoughts if "chance" in each]
    order = bottom, 1 - bottom
    names = [episode.battle.players[at] for at in order]
    return {
        "players": [(script_of(name) or "").strip("<>") or name for name in names],
        "decks": [episode.sides[at].deck for at in order],
        "score": episode.sides[bottom].score,
        "bot": bot and actor and {"name": bot.name, "side": int(seat != bottom)},
        "grid": bot and bot.layout and [bot.layout.actions.width, bot.layout.actions.height],
        "frames": frames,
        "thoughts": thoughts,
        "swings": swings(curve),
    }


def _thoughts(bot: Player, choices: Sequence[tuple[int, list[Obs]]]) -> Iterator[dict[str, Any]]:
    assert bot.actor and bot.layout
    policy, layout = Policy(bot.actor, bot.layout), bot.layout
    for some in batched(choices, _AT_ONCE):
        ticks, stacks = zip(*some, strict=True)
        frames = [packed.stack(each, layout) for each in zip(*stacks, strict=True)]
        with policy.ops.on_one_thread():
            output = policy.forward(frames)
            chances = distribution.probabilities(
                policy.ops, output, frames[0][MASK], layout.actions, policy.spread
            )
        found = [
            {"tick": tick, **_considered(row, layout.actions)}
            for tick, row in zip(ticks, policy.ops.array(chances), strict=True)
        ]
        if bot.odds is not None:
            winning = odds.chance(
                bot.odds, packed.pack(frames[0], layout), policy.ops.array(output.value), layout
            )
            found = [
                each | {"chance": round(p, 3)}
                for each, p in zip(found, winning.tolist(), strict=True)
            ]
        yield from found


def _considered(chances: Array, actions: Actions) -> dict[str, Any]:
    """The chance of waiting and of each option, and each card's likeliest cells in percent."""
    planes = chances[1 : actions.first_button].reshape(actions.slots, -1).astype(float)
    heat = []
    for plane in planes if actions.is_grid else ():
        shares = np.rint(100 * plane / (plane.max() or 1)).astype(int)
        best = np.argsort(-plane)[:_MOST_CELLS]
        heat.append([[int(cell), int(shares[cell])] for cell in best if shares[cell] > 2])
    options = [*planes.sum(1), *chances[actions.first_button :]]
    return {
        "wait": round(float(chances[0]), 4),
        "options": [float(f"{p:.3g}") for p in options],
        "heat": heat,
    }


def swings(curve: Sequence[tuple[int, float]]) -> list[dict[str, float]]:
    """The largest changes of the chance within six seconds, apart and in order of time."""
    changes = [
        (abs(later - chance), start, end, later - chance)
        for at, (start, chance) in enumerate(curve)
        for end, later in curve[at + 1 : at + 1 + _SWING_TICKS]
        if end - start <= _SWING_TICKS
    ]
    found: list[dict[str, float]] = []
    for size, start, end, change in sorted(changes, reverse=True):
        if size < _LEAST_SWING or len(found) == _SWINGS:
            break
        if all(end <= each["start"] or start >= each["end"] for each in found):
            found.append({"start": start, "end": end, "change": round(change, 3)})
    return sorted(found, key=lambda each: each["start"])
