"""PPO written slowly, row by row. Of the trainer's arithmetic it uses only the forward pass."""

from collections import defaultdict

import numpy as np
import torch
from torch.distributions import Categorical, kl_divergence

from royalelearn import packed
from royalelearn.batch import GOES_ON
from royalelearn.layout import MASK
from royalelearn.nets.policy import network
from royalelearn.nets.torch_ops import TorchOps, deterministic


def rest_of_battle(rows, at):
    """This row and the later ones of its seat and battle."""
    return range(at, at + list(rows.end[at:] != GOES_ON).index(True) + 1)


def discounted(rows, terms, lam=1.0):
    """For each row, the discounted sum of `terms` to the end of its battle."""
    return np.array(
        [
            sum(terms[t] * np.prod(lam * rows.discount[at:t]) for t in rest_of_battle(rows, at))
            for at in range(len(rows))
        ]
    )


def _network(state):
    return network(state.config.net, state.layout, state.config.obs.frame_stack)


def forward(state, rows, weights=None):
    """The network's output on each row's stack of frames."""
    obs, at, frames = packed.unpack(rows.obs, state.layout), np.arange(len(rows)), []
    for _ in range(state.config.obs.frame_stack):
        frames.append({key: value[at] for key, value in obs.items()})
        at = np.where(rows.end[at - 1] == GOES_ON, at - 1, at)
    ops = TorchOps()
    tensors = {name: ops.tensor(w) for name, w in (weights or state.learner.weights).items()}
    return _network(state).forward(ops, tensors, frames)


def choices(state, rows, output):
    """For each row, the distribution and the entry taken at each head that its action passed."""
    actions, masks = state.layout.actions, packed.unpack(rows.obs, state.layout)[MASK]
    assert not actions.buttons
    slots, cells = np.divmod(np.maximum(rows.action - 1, 0), actions.cells)
    tiles = output.place(np.arange(len(rows)), slots)
    for at, (mask, slot, cell) in enumerate(zip(masks, slots, cells, strict=True)):
        planes, heads = mask[1:].reshape(actions.slots, actions.cells), {}
        legal, free = np.flatnonzero(planes.any(1)), np.flatnonzero(planes[slot])
        cards = output.options[at, 1 + legal]
        if len(legal):
            either = torch.stack([output.options[at, 0], cards.logsumexp(0)])
            heads["wait"] = either, int(rows.action[at] > 0)
        if rows.action[at]:
            heads["card"] = cards, list(legal).index(slot)
            heads["tile"] = tiles[at, free], list(free).index(cell)
        yield {
            name: (Categorical(logits=logits.double(), validate_args=False), taken)
            for name, (logits, taken) in heads.items()
        }


def _log_prob(heads):
    return sum((head.logits[taken] for head, taken in heads.values()), torch.tensor(0.0))


@deterministic(1)
def log_probs(state, rows, weights=None):
    output = forward(state, rows, weights)
    return np.array([_log_prob(heads).item() for heads in choices(state, rows, output)])


def _damage_ahead(state, rows):
    """[rows, 12]: what each princess tower goes on to lose, at three horizons."""
    own, enemy = (state.layout.fields[f"{side}_tower_hp"][0] for side in ("own", "enemy"))
    vector = packed.unpack(rows.obs, state.layout)["vector"]
    health, found = vector[:, [own + 1, enemy + 1, own + 2, enemy + 2]], []
    for at in range(len(rows)):
        later = list(rest_of_battle(rows, at))
        lost, age = -np.diff(health[later], axis=0), rows.decision[later[:-1]] - rows.decision[at]
        horizons = [size * gamma**age @ lost for gamma, size in ((0.8, 20), (0.95, 8), (0.985, 4))]
        found.append(np.stack(horizons, 1).ravel())
    return torch.tensor(np.array(found))


def terms(state, lesson, weights=None):
    """Each term of the loss and each measure, as a list over the rows that have it."""
    config, rows, found = state.config.ppo, lesson.rows, defaultdict(list)
    output = forward(state, rows, weights)
    ours = list(choices(state, rows, output))
    found["value"] = list((output.value - torch.tensor(lesson.target)) ** 2 / 2)
    if config.forecast_weight:
        found["forecast"] = list(
            ((output.extra()["forecast"] - _damage_ahead(state, rows)) ** 2).mean(1)
        )
    for at in np.flatnonzero(rows.choice):
        ratio, gain = (_log_prob(ours[at]) - rows.log_prob[at]).exp(), float(lesson.advantage[at])
        if gain >= 0:
            found["policy"].append(-gain * ratio.clamp(max=1 + config.clip_range))
        else:
            found["policy"].append(-gain * ratio.clamp(1 - config.clip_range, config.dual_clip))
        found["kl"].append(ratio - 1 - ratio.log())
        found["clipped"].append((abs(ratio - 1) > config.clip_range).double())
        for name, (head, _) in ours[at].items():
            found[name].append(head.entropy())
        if rows.action[at]:
            found["uniform_kl"].append(-ours[at]["card"][0].logits.mean())
    if (teacher := state.learner.teacher) and state.config.warm_start.kl_weight:
        taught = choices(state, rows, forward(state, rows, teacher.weights))
        found["teacher"] = [
            sum(kl_divergence(theirs[name][0], heads[name][0]) for name in heads)
            for theirs, heads in zip(taught, ours, strict=True)
            if heads
        ]
    return found


def loss(state, lesson, weights):
    config, rows = state.config.ppo, lesson.rows
    found = terms(state, lesson, weights)
    actor = (
        sum(found["policy"])
        - config.entropy_wait * sum(found["wait"])
        - config.entropy_card * sum(found["card"])
        - config.entropy_tile * sum(found["tile"])
        + config.card_floor * sum(found["uniform_kl"])
        + state.config.warm_start.kl_weight * sum(found["teacher"])
    )
    critic = sum(found["value"]) + config.forecast_weight * sum(found["forecast"])
    count = rows.choice.sum() if config.forced_rows == "critic_only_choice_mean" else len(rows)
    return actor / max(1, count) + config.value_weight * critic / len(rows)


@deterministic(1)
def gradient(state, lesson, weights=None):
    leaves = {
        name: torch.tensor(value, dtype=torch.float32, requires_grad=True)
        for name, value in (weights or state.learner.weights).items()
    }
    total = loss(state, lesson, leaves)
    gradients = torch.autograd.grad(total, list(leaves.values()), materialize_grads=True)
    return {name: grad.double().numpy() for name, grad in zip(leaves, gradients, strict=True)}


def _muon(momentum):
    left, values, right = np.linalg.svd(momentum, full_matrices=False)
    values = values / (np.linalg.norm(values) + 1e-12)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return left * values @ right * max(momentum.shape) ** 0.5


def descend(state, lesson, steps, learns=lambda name: True):
    """The weights after some steps from a new optimiser, and the gradient's norm at each."""
    config, weights, norms = state.config.ppo, dict(state.learner.weights), []
    (beta1, beta2), mean, square = config.adam_betas, defaultdict(float), defaultdict(float)
    matrices = _network(state).matrices if config.muon else ()
    for step in range(1, steps + 1):
        gradients = {n: g for n, g in gradient(state, lesson, weights).items() if learns(n)}
        norms.append(sum((grad**2).sum() for grad in gradients.values()) ** 0.5)
        for name, grad in gradients.items():
            grad = grad * min(1, config.max_grad_norm / norms[-1])
            mean[name] = beta1 * mean[name] + (1 - beta1) * grad
            square[name] = beta2 * square[name] + (1 - beta2) * grad**2
            spread = np.sqrt(square[name] / (1 - beta2**step)) + config.adam_eps
            down = mean[name] / (1 - beta1**step) / spread
            if name in matrices:
                down = config.muon * _muon(beta1 * mean[name] + (1 - beta1) * grad)
            own_rate = config.critic_learning_rate if name.startswith("critic") else None
            rate = state.backoff.scale * (own_rate or config.learning_rate)
            weights[name] = weights[name] - rate * down
    return weights, norms
