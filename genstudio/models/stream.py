"""Attention over one stream of text and slots: text is causal, and every slot sees all the text and its window."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from genstudio.attention.layout import Layout, Window
from genstudio.attention.patterns import Pattern

CHUNK = 256  # slots that attend together in training; memory grows with this, not with the square of the stream


def attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    if q.requires_grad and q.device.type == "cpu":  # the fused kernel's backward pass is slow there
        return (q * q.shape[-1] ** -0.5 @ k.mT + bias.to(q.dtype)).softmax(-1) @ v
    return F.scaled_dot_product_attention(q, k, v, bias.to(q.dtype))


class Reader:
    """Attention for one run of slots under one pattern. Layers with the same pattern share it."""

    def __init__(self, window: Window, text_bias: Tensor) -> None:
        """`text_bias` [B, L] is -inf at padding."""
        (batch, length), queries = text_bias.shape, len(window.bias)
        text = text_bias[:, None].expand(-1, queries, -1)
        self.bias = torch.cat([text, window.bias.expand(batch, -1, -1)], -1)[:, None]
        self.keys: Tensor | slice = slice(0, self.bias.shape[-1])
        if window.picked is not None:
            self.keys = torch.cat([torch.arange(length, device=text.device), length + window.picked])

    def __call__(self, q: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """`keys` and `values` [B, heads, L + slots, head width] hold the whole stream so far."""
        if isinstance(self.keys, slice):
            return attention(q, keys[:, :, self.keys], values[:, :, self.keys], self.bias)
        return attention(q, keys.index_select(2, self.keys), values.index_select(2, self.keys), self.bias)


def attend_text(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Padding comes last, so being causal hides it."""
    length = q.shape[2]
    return attention(q, k, v, torch.full((length, length), -torch.inf, device=q.device).triu(1))


class Plan:
    """The windows of a whole stream. It is made once, ahead of training, which keeps it out of compiled graphs."""

    def __init__(self, layout: Layout, patterns: Sequence[Pattern]) -> None:
        chunks = layout.chunks(CHUNK)
        self.layout = layout
        self.sizes = [stop - start for start, stop in chunks]
        self.names = [pattern.name for pattern in patterns]
        self.windows = {pattern.name: [layout.window(pattern, *chunk) for chunk in chunks] for pattern in patterns}


class WholeStream:
    """Attends for the text and every slot at once, as training does."""

    def __init__(self, plan: Plan, text_bias: Tensor) -> None:
        self.plan, self.length = plan, text_bias.shape[1]
        self.readers = {name: [Reader(each, text_bias) for each in windows] for name, windows in plan.windows.items()}

    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        text, *chunks = q.split([self.length, *self.plan.sizes], dim=2)
        attended = [attend_text(text, k[:, :, : self.length], v[:, :, : self.length])]
        attended += [
            read(chunk, k, v) for read, chunk in zip(self.readers[self.plan.names[layer]], chunks, strict=True)
        ]
        return torch.cat(attended, dim=2)
