"""Attention over one stream of text and slots: text is causal, and every slot sees all the text and its window."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from genstudio.attention.layout import Layout, Window
from genstudio.attention.patterns import Pattern
from genstudio.attention.spread import Spread
from genstudio.attention.tiles import Tiles, tiles_of

CHUNK = 256  # slots that attend together in training, where a pattern is too wide for tiles
WORTH_TILING = 0.6  # of the cost of attending in such chunks


def attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    """In the precision of `v`. The fused kernel takes no tiles, and its backward pass is slow on a CPU."""
    if v.dtype != torch.float32:
        q, k, bias = q.to(v.dtype), k.to(v.dtype), bias.to(v.dtype)
    if q.ndim > 4 or (q.requires_grad and q.is_cpu):
        return (q * q.shape[-1] ** -0.5 @ k.mT + bias).softmax(-1) @ v
    return F.scaled_dot_product_attention(q, k, v, bias)


class Reader:
    """Attention for one run of slots under one pattern. Layers with the same pattern share it."""

    def __init__(self, window: Window, text_bias: Tensor) -> None:
        """`text_bias` [B, L] is -inf at padding."""
        (batch, length), queries = text_bias.shape, len(window.bias)
        text = text_bias[:, None].expand(-1, queries, -1)
        self.bias = torch.cat([text, window.bias.expand(batch, -1, -1)], -1)[:, None]
        self.keys: Tensor | int = self.bias.shape[-1]
        if window.picked is not None:
            self.keys = torch.cat([torch.arange(length, device=text.device), length + window.picked])

    def __call__(self, q: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """`keys` and `values` [B, heads, L + slots, head width] hold the whole stream so far."""
        if isinstance(self.keys, int):
            return attention(q, keys.narrow(2, 0, self.keys), values.narrow(2, 0, self.keys), self.bias)
        return attention(q, keys.index_select(2, self.keys), values.index_select(2, self.keys), self.bias)


def attend_text(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Padding comes last, so being causal hides it."""
    length = q.shape[2]
    return attention(q, k, v, torch.full((length, length), -torch.inf, device=q.device).triu(1))


class TileReader:
    """Attention for every slot at once, tile by tile."""

    def __init__(self, tiles: Tiles, text_bias: Tensor) -> None:
        self.tiles, (count, queries, _) = tiles, tiles.bias.shape
        text = text_bias[:, None, None].expand(-1, count, queries, -1)
        self.bias = torch.cat([text, tiles.bias.expand(len(text), -1, -1, -1)], -1)[:, None]

    def __call__(self, q: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        count, length = len(self.tiles.bias), keys.shape[2] - q.shape[2]

        def tiled(stream: Tensor) -> Tensor:
            text = stream[:, :, None, :length].expand(-1, -1, count, -1, -1)
            return torch.cat([text, self.tiles.keys(stream[:, :, length:]).unflatten(2, (count, -1))], 3)

        q = self.tiles.queries(q).unflatten(2, (count, -1))
        return self.tiles.back(attention(q, tiled(keys), tiled(values), self.bias).flatten(2, 3))


class Plan:
    """What a whole stream reads. It is made once, ahead of training, which keeps it out of compiled graphs."""

    def __init__(self, layout: Layout, patterns: Sequence[Pattern], neighbours: int) -> None:
        chunks = layout.chunks(CHUNK)
        self.layout, self.names = layout, [pattern.name for pattern in patterns]
        self.neighbours = Spread.of(layout.neighbours[:, :neighbours].cpu(), layout.size, layout.device)
        area = layout.grid.rows * layout.grid.columns
        self.places = Spread.of(layout.raster_index.cpu() % area, area, layout.device)  # each slot's, in its frame
        self.absent = (layout.neighbours[:, :neighbours] == layout.size).flatten()[:, None]
        self.reads: dict[str, Tiles | list[Window]] = {}
        for pattern in set(patterns):
            dense = min(layout.size / 2, layout.capacity(pattern)) + min(layout.size, CHUNK) / 2
            self.reads[pattern.name] = tiles_of(layout, pattern, dense * WORTH_TILING) or [
                layout.window(pattern, *chunk, layout.size) for chunk in chunks
            ]


class WholeStream:
    """Attends for the text and every slot at once, as training does."""

    def __init__(self, plan: Plan, text_bias: Tensor) -> None:
        self.names, self.length = plan.names, text_bias.shape[1]
        self.readers: dict[str, list[Reader | TileReader]] = {}
        self.sizes: dict[str, list[int]] = {}
        for name, reads in plan.reads.items():
            if isinstance(reads, Tiles):
                self.readers[name], self.sizes[name] = [TileReader(reads, text_bias)], [plan.layout.size]
            else:
                self.readers[name] = [Reader(window, text_bias) for window in reads]
                self.sizes[name] = [len(window.bias) for window in reads]

    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        name, q, k = self.names[layer], q.to(v.dtype), k.to(v.dtype)
        text, *chunks = q.split([self.length, *self.sizes[name]], dim=2)
        attended = [attend_text(text, k[:, :, : self.length], v[:, :, : self.length])]
        attended += [read(chunk, k, v) for read, chunk in zip(self.readers[name], chunks, strict=True)]
        return torch.cat(attended, dim=2)
