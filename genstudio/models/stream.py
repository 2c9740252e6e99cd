"""Attention over one stream of text and slots: text is causal, and every slot sees all the text and its window."""

from collections.abc import Sequence
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from genstudio.attention.layout import Layout, Window
from genstudio.attention.patterns import Pattern
from genstudio.attention.spread import Spread
from genstudio.attention.tiles import Tiles, tiles_of
from genstudio.models.transformer import Attend

CHUNK = 256  # slots that attend together in training, where a pattern is too wide for tiles
WORTH_TILING = 1.0  # of the cost of attending in such chunks


def attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    """In the precision of `v`. The fused kernel's backward pass is slow on a CPU."""
    if v.dtype != torch.float32:
        q, k, bias = q.to(v.dtype), k.to(v.dtype), bias.to(v.dtype)
    if q.requires_grad and q.is_cpu:
        return bias.add(q @ k.mT, alpha=q.shape[-1] ** -0.5).softmax(-1) @ v
    return F.scaled_dot_product_attention(q, k, v, bias)


class Reader:
    """Attention for one run of slots under one pattern. Layers with the same pattern share it."""

    def __init__(self, window: Window, text_bias: Tensor) -> None:
        """`text_bias` [B, L] is -inf at padding."""
        (batch, length), queries = text_bias.shape, len(window.bias)
        text = text_bias[:, None].expand(-1, queries, -1)
        self.bias = torch.cat([text, window.bias.expand(batch, -1, -1)], -1)[:, None]
        self.picked: Tensor | None = None
        self.rows: Tensor | None = None
        if window.picked is not None:
            self.picked = torch.cat([torch.arange(length, device=text.device), length + window.picked])

    def __call__(self, q: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """`keys` and `values` [B, heads, L + places, head width] hold the stream so far."""
        count = self.bias.shape[3]
        if self.picked is not None:  # as whole rows of a matrix, which torch copies many times faster
            batch, heads, places, width = keys.shape
            if self.rows is None:
                starts = torch.arange(0, batch * heads * places, places, device=q.device)
                self.rows = (starts[:, None] + self.picked).flatten()
            keys, values = (
                each.reshape(-1, width).index_select(0, self.rows).view(batch, heads, count, width)
                for each in (keys, values)
            )
        elif count < keys.shape[2]:
            keys, values = keys.narrow(2, 0, count), values.narrow(2, 0, count)
        return attention(q, keys, values, self.bias)


def attend_text(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Padding comes last, so being causal hides it."""
    length = q.shape[2]
    return attention(q, k, v, torch.full((length, length), -torch.inf, device=q.device).triu(1))


class TileReader:
    """Attention for a whole stream, tile by tile."""

    def __init__(self, tiles: Tiles, text_bias: Tensor) -> None:
        self.tiles, padding = tiles, F.pad(text_bias, (0, tiles.bias.shape[2] - text_bias.shape[1]))
        self.bias = (tiles.bias + padding[:, None, None]).flatten(0, 1)[:, None]

    def __call__(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        tiles, (batch, heads, _, width) = self.tiles, q.shape
        q, k, v = (
            spread(each.transpose(1, 2).flatten(1, 2)).view(len(self.bias), heads, -1, width)
            for spread, each in ((tiles.queries, q), (tiles.keys, k), (tiles.keys, v))
        )
        attended = attention(q, k, v, self.bias).reshape(batch, -1, width)
        return tiles.back(attended).view(batch, -1, heads, width).transpose(1, 2)


class WindowReader:
    """Attention for a whole stream, the text first and then a window at a time."""

    def __init__(self, windows: list[Window], text_bias: Tensor) -> None:
        self.sizes = [text_bias.shape[1], *(len(window.bias) for window in windows)]
        self.readers = [Reader(window, text_bias) for window in windows]

    def __call__(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        k, v = k.contiguous(), v.contiguous()
        (text, *chunks), length = q.split(self.sizes, dim=2), self.sizes[0]
        attended = [read(chunk, k, v) for read, chunk in zip(self.readers, chunks, strict=True)]
        return torch.cat([attend_text(text, k[:, :, :length], v[:, :, :length]), *attended], dim=2)


class Plan:
    """What a whole stream reads. It is made once, ahead of training."""

    def __init__(self, layout: Layout, patterns: Sequence[Pattern], neighbours: int, heads: int) -> None:
        self.layout, self.patterns, self.heads = layout, patterns, heads
        self.neighbours = Spread.of(layout.neighbours[:, :neighbours].cpu(), layout.size, layout.device)
        area = layout.grid.rows * layout.grid.columns
        self.places = Spread.of(layout.raster_index.cpu() % area, area, layout.device)  # each slot's, in its frame
        self.absent = (layout.neighbours[:, :neighbours] == layout.size).flatten()[:, None]
        self._reads = cache(self._cheapest)

    def attend(self, text_bias: Tensor) -> Attend:
        """For the text and every slot at once, as training does."""
        readers: dict[Pattern, TileReader | WindowReader] = {}
        for pattern in set(self.patterns):
            reads = self._reads(pattern, text_bias.shape[1])
            readers[pattern] = (
                TileReader(reads, text_bias) if isinstance(reads, Tiles) else WindowReader(reads, text_bias)
            )
        return lambda layer, q, k, v: readers[self.patterns[layer]](q.to(v.dtype), k.to(v.dtype), v)

    def _cheapest(self, pattern: Pattern, length: int) -> Tiles | list[Window]:
        layout = self.layout
        dense = length + min(layout.size / 2, layout.capacity(pattern)) + min(layout.size, CHUNK) / 2
        return tiles_of(layout, pattern, length, self.heads, dense * WORTH_TILING) or [
            layout.window(pattern, *chunk, layout.size) for chunk in layout.chunks(CHUNK)
        ]
