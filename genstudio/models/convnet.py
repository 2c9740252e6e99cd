"""A small convolutional network on a grid of positions, which may also look back in time."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def halving(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.SiLU(), nn.Conv2d(outputs, outputs, 3, 1, 1), nn.SiLU()]


class Residual(nn.Module):
    """Reaches two positions each way and, if causal, one frame back."""

    def __init__(self, width: int, causal: bool) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.earlier = nn.Conv2d(width, width, 3, padding=1, bias=False) if causal else None
        self.second = nn.Conv2d(width, width, 3, padding=1)
        nn.init.zeros_(self.second.weight)

    def forward(self, x: Tensor, frames: int) -> Tensor:
        """[B·T, width, h, w], in and out."""
        hidden = self.first(x)
        if self.earlier is not None:  # with `first`, a 2×3×3 kernel, kept as two for the speed of 2D convolutions
            earlier = self.earlier(x).movedim(1, -1).unflatten(0, (-1, frames))
            hidden = hidden + torch.cat([0 * earlier[:, :1], earlier[:, :-1]], 1).flatten(0, 1).movedim(-1, 1)
        return x + self.second(F.silu(hidden))


class ConvNet(nn.Module):
    """[B, T, h, w, inputs] to [B, T, h, w, outputs]."""

    def __init__(self, inputs: int, width: int, blocks: int, outputs: int, causal: bool = False) -> None:
        super().__init__()
        self.embed = nn.Linear(inputs, width)
        self.blocks = nn.ModuleList(Residual(width, causal) for _ in range(blocks))
        self.unembed = nn.Linear(width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.embed(x.flatten(0, 1)).permute(0, 3, 1, 2)
        for block in self.blocks:
            hidden = block(hidden, x.shape[1])
        return self.unembed(hidden.permute(0, 2, 3, 1)).float().unflatten(0, x.shape[:2])
