"""Attention in which each query reads only its own keys, straight from the cache.

The queries of a wavefront's step share few keys, so a dense product over all of them is mostly masked out. On a CPU,
a sampled product and a weighted bag do just the rest. They give a query the same bits whatever others are beside it.
"""

import warnings
from functools import cache, lru_cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from genstudio.attention.layout import Layout
from genstudio.attention.patterns import Pattern

PICKING = 2  # a key that is picked for one query costs as much as this many in a dense product
LANES = 16  # a softmax over fewer keys than a vector holds adds them up in another order


class Picks(NamedTuple):
    places: Tensor  # [Q, 1, K]: the text's, then the query's own slots', then others to make up the number
    bias: Tensor  # [Q, 1, K]: -inf on those others


def picks_of(layout: Layout, pattern: Pattern, start: int, stop: int, capacity: int, length: int) -> Picks | None:
    """`None` where a dense product is better. That never depends on the batch, as the two round differently."""
    if layout.device.type != "cpu":
        return None
    return (_kept_picks if layout.grid.frames == 1 else _picks)(layout, pattern, start, stop, capacity, length)


def _picks(layout: Layout, pattern: Pattern, start: int, stop: int, capacity: int, length: int) -> Picks | None:
    offsets, bias = layout.needed(pattern, start, stop)
    most = int((bias == 0).sum(1).max())
    if not layout.serial and PICKING * (length + most) > length + len(offsets):
        return None
    bias, own = (each[:, :most] for each in bias.sort(descending=True, stable=True))
    places = torch.cat([torch.arange(length).expand(len(own), -1), length + (offsets[own] + start) % capacity], 1)
    spare = (0, max(0, LANES - length - most))
    return Picks(F.pad(places, spare)[:, None], F.pad(F.pad(bias, (length, 0)), spare, value=-torch.inf)[:, None])


_kept_picks = lru_cache(maxsize=4096)(_picks)


class Picker:
    """For one pass under one pattern. Layers with the same pattern share it."""

    def __init__(self, picks: Picks, text_bias: Tensor, heads: int, places: int) -> None:
        """For caches [B, heads, `places`, head width], and `text_bias` [B, L] that is -inf at padding."""
        (batch, length), self.count = text_bias.shape, picks.places.shape[2]
        starts = torch.arange(0, batch * heads * places, places).view(batch, 1, heads, 1)
        bias = F.pad(text_bias, (0, self.count - length)).view(batch, 1, 1, -1).expand(-1, 1, heads, -1) + picks.bias
        self.rows = (starts + picks.places).view(-1)
        self.bounds = torch.arange(0, len(self.rows) + 1, self.count)
        shape = len(self.bounds) - 1, batch * heads * places
        _hush()
        self.bias = torch.sparse_csr_tensor(self.bounds, self.rows, bias.view(-1), shape, check_invariants=False)

    def __call__(self, q: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        batch, heads, _, width = q.shape
        q, keys, values = q.transpose(1, 2).reshape(-1, width), keys.view(-1, width), values.view(-1, width)
        scores = torch.sparse.sampled_addmm(self.bias, q, keys.T, alpha=width**-0.5).values()
        weights = scores.view(-1, self.count).softmax(1).view(-1)
        attended, *_ = torch.embedding_bag(
            values, self.rows, self.bounds, per_sample_weights=weights, include_last_offset=True
        )
        return attended.view(batch, -1, heads, width).transpose(1, 2)


@cache
def _hush() -> None:
    """torch calls its first such tensor a beta feature, which is nothing that a user can act on."""
    with warnings.catch_warnings(action="ignore"):
        torch.ones(1, 1).to_sparse_csr()
