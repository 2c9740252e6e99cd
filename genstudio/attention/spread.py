"""A gather whose gradient is a gather too. Autograd's own is a scatter, which is several times slower on a CPU."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Spread(NamedTuple):
    taken: Tensor  # [M]: the source that each place takes
    takers: Tensor  # the places, in the order of their sources
    firsts: Tensor  # [sources]: where each source's takers begin

    @classmethod
    def of(cls, taken: Tensor, sources: int, device: torch.device) -> "Spread":
        """A place that takes `sources` or more gets an arbitrary value, and passes no gradient."""
        taken = taken.flatten()
        counts = taken.bincount(minlength=sources)[:sources]
        parts = taken.clamp(max=sources - 1), taken.argsort(stable=True)[: counts.sum()], counts.cumsum(0) - counts
        return cls(*(part.to(device) for part in parts))

    def __call__(self, values: Tensor) -> Tensor:
        """[B, sources, D] to [B, M, D]."""
        return _Gather.apply(values, self)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, spread: Spread) -> Tensor:
        context.spread, (batch, sources, width) = spread, values.shape
        return values.flatten(0, 1).index_select(0, _for_each(batch, sources, spread.taken)).view(batch, -1, width)

    @staticmethod
    def backward(context: Any, shares: Tensor) -> tuple[Tensor, None]:
        (_, takers, firsts), (batch, places, width) = context.spread, shares.shape
        bags = _for_each(batch, places, takers), shares.flatten(0, 1), _for_each(batch, len(takers), firsts)
        return F.embedding_bag(*bags, mode="sum").view(batch, -1, width), None


def _for_each(batch: int, size: int, places: Tensor) -> Tensor:
    return (size * torch.arange(batch, device=places.device)[:, None] + places).flatten()
