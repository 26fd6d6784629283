"""An actor as an ONNX model: one observation in, the chance of every action out."""

import logging
import warnings

import torch

from royalelearn import packed
from royalelearn.batch import Actor
from royalelearn.layout import MASK, Layout
from royalelearn.nets.policy import Policy
from royalelearn.nets.torch_ops import TorchOps

__all__ = ["model"]


class _Model(torch.nn.Module):
    def __init__(self, policy: Policy, keys: list[str]) -> None:
        super().__init__()
        self.policy, self.keys = policy, keys

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        *stacks, mask = inputs
        frames = [
            {key: stack[age : age + 1] for key, stack in zip(self.keys, stacks, strict=True)}
            | {MASK: mask}
            for age in range(self.policy.frame_stack)
        ]
        return self.policy.probabilities(frames)  # type: ignore[arg-type, no-any-return]


def model(actor: Actor, layout: Layout) -> bytes:
    """Inputs: each key as [frame_stack, ...], the newest first, and `action_mask` [1, actions]."""
    ops, keys = TorchOps(), list(layout.usual)
    batch = packed.openings(layout, actor.frame_stack)
    inputs = (*(ops.tensor(batch[key]) for key in keys), ops.tensor(batch[MASK][:1]))
    module = _Model(Policy(actor, layout, ops), keys).eval()
    # A torch network is built at its first pass, which must not be a traced one.
    module.policy.forward([batch] * actor.frame_stack)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            inputs,
            input_names=[*keys, MASK],
            output_names=["probabilities"],
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with paths of the machine that exported it
    return bytes(program.model_proto.SerializeToString())
