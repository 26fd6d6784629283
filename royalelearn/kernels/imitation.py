"""Behaviour cloning: the worked example of a loss other than PPO's."""

import torch
from torch import Tensor

from royalelearn.kernels.loss import Mean
from royalelearn.kernels.minibatch import Minibatch, Prediction
from royalelearn.layout import Actions

__all__ = ["imitation_loss"]


def imitation_loss(
    prediction: Prediction, batch: Minibatch, actions: Actions
) -> tuple[Tensor, dict[str, Mean]]:
    """A `Loss`: -log p of the actions that were taken.

    The metrics are how often the likeliest entry of each head is the one that was taken.
    """
    heads, plays = prediction.heads, batch.action[batch.action > 0]
    option, cell = map(torch.as_tensor, actions.decode(plays.cpu().numpy()))
    cell = cell[option < actions.slots]
    waits_alike = (heads.wait.argmax(1) == (batch.action > 0)).float()
    return -batch.mean(prediction.log_prob), {
        "loss": Mean(-prediction.log_prob @ batch.weight, batch.weight.sum()),
        "wait": Mean(waits_alike @ batch.weight, batch.weight.sum()),
        "card": Mean((heads.card.argmax(1).cpu() == option).sum(), len(option)),
        "tile": Mean((heads.tile.argmax(1).cpu() == cell).sum(), len(cell)),
    }
