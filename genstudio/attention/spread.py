"""A gather whose gradient is a gather too. Autograd's own is a scatter, which is several times slower on a CPU.

Both directions are operators of their own, so that torch.compile does not repeat them inside other loops.
"""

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
        """A place that takes `sources` itself gets an arbitrary value, and passes no gradient."""
        taken = taken.flatten()
        counts = taken.bincount(minlength=sources + 1)[:-1]
        parts = taken.clamp(max=sources - 1), taken.argsort(stable=True)[: counts.sum()], counts.cumsum(0) - counts
        return cls(*(part.to(device) for part in parts))

    def __call__(self, values: Tensor) -> Tensor:
        """[..., sources, D] to [..., M, D]."""
        return _spread(values.flatten(0, -3), *self).unflatten(0, values.shape[:-2])


def _for_each(groups: int, size: int, places: Tensor) -> Tensor:
    return (size * torch.arange(groups, device=places.device)[:, None] + places).flatten()


@torch.library.custom_op("genstudio::spread", mutates_args=())
def _spread(values: Tensor, taken: Tensor, takers: Tensor, firsts: Tensor) -> Tensor:
    groups, sources, width = values.shape
    return values.flatten(0, 1).index_select(0, _for_each(groups, sources, taken)).view(groups, -1, width)


@torch.library.custom_op("genstudio::collect", mutates_args=())
def _collect(shares: Tensor, takers: Tensor, firsts: Tensor) -> Tensor:
    groups, places, width = shares.shape
    bags = _for_each(groups, places, takers), shares.flatten(0, 1), _for_each(groups, len(takers), firsts)
    return F.embedding_bag(*bags, mode="sum").view(groups, -1, width)


def _backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return _collect(gradient, *context.saved_tensors), None, None, None


_spread.register_fake(lambda values, taken, *_: values.new_empty(len(values), len(taken), values.shape[2]))
_collect.register_fake(lambda shares, _, firsts: shares.new_empty(len(shares), len(firsts), shares.shape[2]))
_spread.register_autograd(_backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs[2:]))
