"""The transformer blocks that all models share. The caller decides who attends to whom."""

from collections.abc import Callable
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# (layer, queries, keys, values), each [B, heads, S, head width], to the attended values of the same shape.
# Queries and keys come in fp32.
Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]
Rotation = Tensor

SLOWEST_TURN = 0.02  # radians per position


def norm(x: Tensor) -> Tensor:
    """To a root mean square of 1. On a CPU, torch's own makes six passes and its weight norm does the same in one."""
    if not x.is_cpu or torch.compiler.is_compiling():
        return F.rms_norm(x, x.shape[-1:], eps=1e-12)
    rows = x.reshape(-1, x.shape[-1])
    return torch._weight_norm_interface(rows, _lengths(rows.shape, x.dtype))[0].view_as(x)


@lru_cache(maxsize=512)
def _lengths(shape: torch.Size, dtype: torch.dtype) -> Tensor:
    with torch.inference_mode(False):
        return torch.full((shape[0], 1), shape[1] ** 0.5, dtype=dtype, device="cpu")


def squared_relu(x: Tensor) -> Tensor:
    """As good as a gated unit here, and exact: no lane or thread rounds it differently from another."""
    return x.relu().square()


def rotary(positions: Tensor, head_width: int) -> Rotation:
    """Rotary tables for positions (t, y, x), [S, 3] to [S, 1, head width / 2, 2]: cosines and sines.

    Each axis turns a quarter of a head. The last quarter stays still, to match text with codes wherever they are.
    """
    pairs = head_width // 8
    speeds = SLOWEST_TURN ** torch.linspace(0, 1, pairs, device=positions.device)
    angles = F.pad((positions[..., None] * speeds).flatten(1), (0, pairs))[:, None]
    return torch.stack([angles.cos(), angles.sin()], -1)


def turn(x: Tensor, rotation: Rotation) -> Tensor:
    """The two halves of each head of [B, S, heads, head width] are the two coordinates that turn."""
    (first, second), (cos, sin) = x.chunk(2, -1), (table.contiguous() for table in rotation.unbind(-1))
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


class Block(nn.Module):
    def __init__(self, width: int, heads: int, mlp_ratio: int) -> None:
        super().__init__()
        self.heads, self.activation, self.turn = heads, squared_relu, turn
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.mix = nn.Linear(width, width, bias=False)
        self.up = nn.Linear(width, mlp_ratio * width, bias=False)
        self.down = nn.Linear(mlp_ratio * width, width, bias=False)
        nn.init.zeros_(self.mix.weight)
        nn.init.zeros_(self.down.weight)

    def forward(self, x: Tensor, layer: int, attend: Attend, rotation: Rotation | None) -> Tensor:
        return self.finish(x, attend(layer, *self.project(x, rotation)))

    def project(self, x: Tensor, rotation: Rotation | None) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, keys and values."""
        heads, (batch, length, _) = self.heads, x.shape
        qk, v = self.qkv(norm(x)).view(batch, length, 3 * heads, -1).split_with_sizes((2 * heads, heads), 2)
        qk = norm(qk.float())  # bounds the attention logits, which keeps high learning rates stable
        q, k = (qk if rotation is None else self.turn(qk, rotation)).transpose(1, 2).chunk(2, 1)
        return q, k, v.transpose(1, 2)

    def finish(self, x: Tensor, attended: Tensor) -> Tensor:
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.down(self.activation(self.up(norm(x))))


class Transformer(nn.Module):
    def __init__(self, width: int, layers: int, heads: int, mlp_ratio: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(width, heads, mlp_ratio) for _ in range(layers))
        self.carried: torch.dtype | None = None  # the precision between blocks, if not the input's

    def forward(self, x: Tensor, attend: Attend, rotation: Rotation | None = None) -> Tensor:
        """[B, S, D] to [B, S, D], normalised."""
        x = x if self.carried is None else x.type(self.carried)
        for layer, block in enumerate(self.blocks):
            x = block(x, layer, attend, rotation)
        return norm(x)


def check_heads(width: int, heads: int) -> None:
    if width % (8 * heads):
        raise ValueError(f"width {width} must be a multiple of 8 times heads ({heads})")
