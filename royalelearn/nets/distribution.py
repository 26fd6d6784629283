"""The masked, factored distribution over actions: wait or play, then which card, then where."""

from typing import NamedTuple

import numpy as np

from royalelearn.layout import Actions
from royalelearn.nets import waiting
from royalelearn.nets.network import Output
from royalelearn.nets.ops import NumpyOps, Ops, Tensor
from royalelearn.tree import Array

__all__ = ["Heads", "likelihoods", "probabilities", "sample"]


class Heads(NamedTuple):
    """Log-probabilities of each head, with minus infinity for what is illegal."""

    wait: Tensor
    """[rows, 2]: of waiting and of playing."""
    card: Tensor
    """[plays, slots + buttons], for the rows that play."""
    tile: Tensor
    """[placements, cells], for the rows that play a card, given that card."""


def _masked(ops: Ops, logits: Tensor, legal: Tensor) -> Tensor:
    return ops.xp.where(ops.tensor(legal), logits, -np.inf)


def _planes(mask: Tensor, actions: Actions) -> Tensor:
    return mask[:, 1 : actions.first_button].reshape(-1, actions.slots, actions.cells)


def _first_heads(ops: Ops, output: Output, mask: Tensor, actions: Actions) -> tuple[Tensor, Tensor]:
    """Playing is as attractive as the legal cards together, so waiting for a better one is easy."""
    parts = _planes(mask, actions).any(2), mask[:, actions.first_button :], mask[:, :1]
    cards, buttons, wait = (ops.tensor(part != 0) for part in parts)
    legal = ops.join([cards, buttons])
    can_play = legal.any(1)[:, None]
    plays = _masked(ops, output.options[:, 1:], legal | ~can_play)
    either = ops.join([output.options[:, :1], ops.logsumexp(plays)[:, None]])
    allowed = ops.join([wait | ~can_play, can_play])
    return ops.log_softmax(_masked(ops, either, allowed)), ops.log_softmax(plays)


def _tile_head(ops: Ops, output: Output, planes: Tensor, rows: Array, slots: Array) -> Tensor:
    where = (rows, slots) if isinstance(planes, Array) else (ops.tensor(rows), ops.tensor(slots))
    legal = planes[where]
    return ops.log_softmax(_masked(ops, output.place(rows, slots), legal != 0))


def likelihoods(
    ops: Ops, output: Output, mask: Array, action: Array, actions: Actions
) -> tuple[Tensor, Heads]:
    """The log-probabilities [rows] of the given actions, and the heads that they passed."""
    wait, card = _first_heads(ops, output, mask, actions)
    every, (plays,) = np.arange(len(action)), np.nonzero(action)
    option, cell = actions.decode(action)
    placed = plays[option[plays] < actions.slots]
    tile = _tile_head(ops, output, _planes(mask, actions), placed, option[placed])
    heads = Heads(wait, ops.take(card, plays), tile)

    def picked(head: Tensor, rows: Array, column: Array) -> Tensor:
        entries = ops.take(head.reshape(-1), np.arange(len(rows)) * head.shape[1] + column[rows])
        return ops.sum_into(entries, rows, len(action))

    rows = every, plays, placed
    wait_part, card_part, tile_part = map(picked, heads, rows, (action > 0, option, cell))
    return wait_part + card_part + tile_part, heads


def _draw(log_probs: Array, uniform: Array) -> Array:
    # The first entry whose running total passes the mark cannot be one that adds nothing.
    totals = np.exp(log_probs).cumsum(1, dtype=np.float64)
    return (totals > uniform[:, None] * totals[:, -1:]).argmax(1)  # type: ignore[no-any-return]


def _at_temperature(log_probs: Array, temperature: float) -> Array:
    if temperature == 1:
        return log_probs
    if temperature == 0:
        is_likeliest = np.arange(log_probs.shape[1]) == log_probs.argmax(1)[:, None]
        return np.where(is_likeliest, np.float32(0), -np.inf)
    return NumpyOps().log_softmax(log_probs / temperature)  # type: ignore[no-any-return]


def sample(
    ops: Ops,
    output: Output,
    mask: Array,
    uniforms: Array,
    actions: Actions,
    temperature: float = 1.0,
    spread: int = 1,
) -> tuple[Array, Array]:
    """Actions and their log-probabilities, from [rows, 2] numbers in [0, 1).

    The chances of cards and tiles are raised to the power 1 / temperature. That of playing is not:
    a push with a small chance at each decision soon starts, and a cooled one never would. At a
    temperature of 0, a play is of the likeliest card on its likeliest tile. `spread` is the
    `max_wait` of a policy that is now asked at every decision.
    """
    wait, card = map(ops.array, _first_heads(ops, output, mask, actions))
    wait = waiting.spread(np, wait, spread)
    options = np.concatenate(
        [wait[:, :1], wait[:, 1:] + _at_temperature(card, temperature)], axis=1
    )
    option = _draw(options, uniforms[:, 0])
    log_prob = options[np.arange(len(option)), option]
    cell = np.zeros_like(option)
    (rows,) = np.nonzero((option > 0) & (option <= actions.slots))
    if len(rows):
        slots = option[rows] - 1
        tiles = ops.array(_tile_head(ops, output, _planes(mask, actions), rows, slots))
        tiles = _at_temperature(tiles, temperature)
        cell[rows] = _draw(tiles, uniforms[rows, 1])
        log_prob[rows] += tiles[np.arange(len(rows)), cell[rows]]
    return np.where(option, actions.encode(option - 1, cell), 0), log_prob


def probabilities(
    ops: Ops, output: Output, mask: Tensor, actions: Actions, spread: int = 1
) -> Tensor:
    """[rows, actions]: the chance that `sample` gives each action."""
    wait, card = _first_heads(ops, output, mask, actions)
    wait, card = ops.xp.exp(waiting.spread(ops.xp, wait, spread)), ops.xp.exp(card)
    options, every, tiles = wait[:, 1:] * card, np.arange(len(mask)), []
    for slot in range(actions.slots):
        legal = ops.tensor(_planes(mask, actions)[:, slot] != 0)
        playable = legal.any(1)[:, None]
        logits = _masked(ops, output.place(every, 0 * every + slot), legal | ~playable)
        tiles.append(options[:, slot, None] * ops.xp.exp(ops.log_softmax(logits)))
    return ops.join([wait[:, :1], *tiles, options[:, actions.slots :]])
