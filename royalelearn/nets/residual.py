"""A residual convolutional trunk with a pointer head: each card asks the map where to go."""

from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional

from royalelearn.config.experiment import NetConfig
from royalelearn.layout import Layout, Obs
from royalelearn.nets import scene
from royalelearn.nets.ops import NumpyOps
from royalelearn.nets.scene import HEIGHT, WIDTH, Entities, Scene
from royalelearn.nets.torch_ops import TorchOps

__all__ = ["Residual"]


class Trunk(nn.Module):
    """Entities are drawn on the arena, and the blocks run on it at half its resolution."""

    in_bfloat16 = False

    def __init__(self, config: NetConfig, layout: Layout, sample: Scene) -> None:
        super().__init__()
        channels, cards = config.trunk_channels, len(layout.card_facts)
        self.thing = nn.Linear(
            sample.entities.features.shape[1] + layout.card_facts.shape[1], channels
        )
        self.identity = nn.Embedding(2 * cards, channels)
        self.in_tile = nn.Linear(2, channels)
        self.hand = nn.Embedding(cards, channels)
        self.vector = nn.Linear(sample.vector.shape[2], channels)
        self.terrain = nn.Parameter(0.3 * torch.randn(HEIGHT // 2, WIDTH // 2, channels))
        self.blocks = nn.ModuleList(self._block(channels) for _ in range(config.trunk_blocks))

    @staticmethod
    def _block(channels: int) -> nn.Module:
        first, second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        nn.init.zeros_(second.weight)  # each block starts as the identity, so no norm is needed
        return nn.Sequential(nn.ReLU(), first, nn.ReLU(), second)

    def forward(self, seen: Scene, facts: Tensor) -> tuple[Tensor, Tensor]:
        """The map [rows, channels, 16, 9], and a summary [rows, 3 * channels]."""
        entities, rows, ops = seen.entities, len(seen.hand), TorchOps(str(facts.device))
        x, y = (
            (entities.x / 2).clamp(0.0, WIDTH / 2 - 1e-3),
            (entities.y / 2).clamp(0.0, HEIGHT / 2 - 1e-3),
        )
        drawn = self.thing(torch.cat([entities.features, facts[entities.card]], 1))
        drawn = drawn + self.in_tile(torch.stack([x % 1, y % 1], 1))
        drawn = (drawn + 0.3 * self.identity(2 * entities.card + entities.enemy)) * entities.weight[
            :, None
        ]
        cell = (ops.tensor(entities.row) * (HEIGHT // 2) + y.long()) * (WIDTH // 2) + x.long()
        board = ops.sum_into(drawn, cell, rows * self.terrain[..., 0].numel())
        overall = self.vector(seen.vector[:, 0]) + 0.3 * self.hand(seen.hand).mean(1)
        board = board.view(rows, *self.terrain.shape) + self.terrain + overall[:, None, None]
        board = board.permute(0, 3, 1, 2)
        # Only the convolutions are rounded. Their sum, and so every head, stays float32.
        with (
            torch.autocast(board.device.type, torch.bfloat16) if self.in_bfloat16 else nullcontext()
        ):
            for block in self.blocks:
                board = board + block(board)
        board = board.relu()
        return board, torch.cat([board.mean((2, 3)), board.amax((2, 3)), overall], 1)


class Residual(nn.Module):
    """The module of `net.kind = "residual"`."""

    facts: Tensor

    def __init__(self, config: NetConfig, layout: Layout, frame_stack: int) -> None:
        super().__init__()
        self.layout, actions, channels = layout, layout.actions, config.trunk_channels
        sample = scene.sample(NumpyOps(), layout, frame_stack)
        self.register_buffer("facts", torch.tensor(layout.card_facts), persistent=False)
        self.trunk = Trunk(config, layout, sample)
        self.card = nn.Embedding(len(layout.card_facts), channels)
        self.slot = nn.Parameter(0.1 * torch.randn(actions.slots, channels))
        self.intent = nn.Linear(3 * channels, channels)
        self.worth = nn.Linear(channels, 1)
        self.wait = nn.Linear(3 * channels, 1 + actions.buttons)
        # A query for each of the action cells that one cell of the map covers.
        self.zoom = 2 * actions.height // HEIGHT
        self.query = nn.Linear(
            channels, channels * self.zoom**2 if actions.is_grid else actions.cells
        )
        for head in (self.worth, self.wait, self.query):
            nn.init.normal_(head.weight, std=1e-3)
            nn.init.zeros_(head.bias)
        self.critic_trunk = Trunk(config, layout, sample) if config.separate_trunks else None
        self.critic = nn.Sequential(
            nn.Linear(3 * channels, config.critic_hidden),
            nn.ReLU(),
            nn.Linear(config.critic_hidden, 1),
        )

    def use_bfloat16(self, wanted: bool) -> None:
        for trunk in filter(None, (self.trunk, self.critic_trunk)):
            trunk.in_bfloat16 = wanted

    def forward(self, frames: Sequence[Obs]) -> tuple[Tensor, Tensor, Tensor]:
        """Unlike a user's module it takes the frames as they are on the host."""
        ops = TorchOps(str(self.facts.device))
        entities, *others = scene.read(ops.reading, self.layout, frames)
        seen = Scene(Entities(*map(ops.tensor, entities)), *map(ops.tensor, others))
        board, summary = self.trunk(seen, self.facts)
        cards = self.card(seen.hand[:, : len(self.slot)]) + self.slot
        intents = (self.intent(summary)[:, None] + cards).relu()
        other = self.wait(summary)
        options = torch.cat(
            [other[:, :1] + seen.wait_bias, self.worth(intents)[..., 0], other[:, 1:]], 1
        )
        tiles = self.query(intents)
        if self.layout.actions.is_grid:
            queries = tiles.view(len(board), -1, board.shape[1]) / board.shape[1] ** 0.5
            answers = (queries @ board.flatten(2)).unflatten(2, board.shape[2:])
            tiles = functional.pixel_shuffle(answers, self.zoom).flatten(2)
        if self.critic_trunk is not None:
            _, summary = self.critic_trunk(seen, self.facts)
        return options, tiles, self.critic(summary)[:, 0]
