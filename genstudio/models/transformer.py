"""The transformer blocks that the generator and the scorer share. The caller decides who attends to whom."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# (layer, queries, keys, values), each [B, heads, S, head width], to the attended values of the same shape.
Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]
Rotation = tuple[Tensor, Tensor]

SLOWEST_TURN = 0.02  # radians per position


def norm(x: Tensor) -> Tensor:
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()


def squared_relu(x: Tensor) -> Tensor:
    """As good as a gated unit here, and exact: no lane or thread rounds it differently from another."""
    return x.relu().square()


def rotary(positions: Tensor, head_width: int) -> Rotation:
    """Rotary tables for positions (t, y, x), [S, 3] to twice [S, 1, head width].

    Each axis turns a quarter of a head. The last quarter stays still, to match text with codes wherever they are.
    """
    pairs = head_width // 8
    speeds = SLOWEST_TURN ** torch.linspace(0, 1, pairs, device=positions.device)
    angles = F.pad((positions[..., None] * speeds).flatten(1), (0, pairs))[:, None]
    return torch.cat([angles.cos(), angles.cos()], -1), torch.cat([-angles.sin(), angles.sin()], -1)


class Block(nn.Module):
    def __init__(self, width: int, heads: int, mlp_ratio: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.mix = nn.Linear(width, width, bias=False)
        self.up = nn.Linear(width, mlp_ratio * width, bias=False)
        self.down = nn.Linear(mlp_ratio * width, width, bias=False)
        nn.init.zeros_(self.mix.weight)
        nn.init.zeros_(self.down.weight)

    def forward(self, x: Tensor, layer: int, attend: Attend, rotation: Rotation | None) -> Tensor:
        qk, v = self.qkv(norm(x)).unflatten(-1, (3 * self.heads, -1)).split(2 * self.heads, dim=2)
        qk = norm(qk.float())  # bounds the attention logits, which keeps high learning rates stable
        if rotation is not None:
            cos, sin = rotation
            qk = qk * cos + torch.cat(qk.chunk(2, -1)[::-1], -1) * sin
        q, k = qk.to(v.dtype).transpose(1, 2).chunk(2, dim=1)
        x = x + self.mix(attend(layer, q, k, v.transpose(1, 2)).transpose(1, 2).flatten(2))
        return x + self.down(squared_relu(self.up(norm(x))))


class Transformer(nn.Module):
    def __init__(self, width: int, layers: int, heads: int, mlp_ratio: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(width, heads, mlp_ratio) for _ in range(layers))

    def forward(self, x: Tensor, attend: Attend, rotation: Rotation | None = None) -> Tensor:
        """[B, S, D] to [B, S, D], normalised."""
        for layer, block in enumerate(self.blocks):
            x = block(x, layer, attend, rotation)
        return norm(x)


def check_heads(width: int, heads: int) -> None:
    if width % (8 * heads):
        raise ValueError(f"width {width} must be a multiple of 8 times heads ({heads})")
