"""The key-value cache of one call to the sampler, laid out as the stream is: text, then slots in step order."""

import torch
from torch import Tensor

from genstudio.attention.layout import Layout
from genstudio.models.generator import Generator
from genstudio.models.stream import Reader, attend_text


class CachedStream:
    """Runs the transformer over a stream one step at a time."""

    def __init__(self, generator: Generator, layout: Layout, ids: Tensor) -> None:
        """Prefill with `ids` [B, L]. Rows with the same text share one pass."""
        self.generator, self.layout, self.length = generator, layout, ids.shape[1]
        distinct, rows = ids.cpu().unique(dim=0, return_inverse=True)
        rows, text = rows.to(layout.device), generator.read_text(distinct.to(layout.device))
        self.text_bias, self.pooled = text.bias[rows], text.pooled[rows]
        self.rotation = generator.rotation(layout.positions)
        self.keys: list[Tensor] = []
        self.values: list[Tensor] = []

        def prefill(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            for cache, new in ((self.keys, k), (self.values, v)):
                cache.append(new.new_empty(len(rows), new.shape[1], self.length + layout.size, new.shape[3]))
                cache[layer][:, :, : self.length] = new[rows]
            return attend_text(q, k, v)

        generator.transformer(text.inputs, prefill, generator.rotation(layout.positions.new_zeros(self.length, 3)))

    def advance(self, inputs: Tensor, start: int, stop: int) -> Tensor:
        """The hidden states [B, Q, D] of one step. `inputs` [B / passes, Q, D] serve every guidance pass."""
        patterns, place = self.generator.patterns, slice(self.length + start, self.length + stop)
        readers = {each: Reader(self.layout.window(each, start, stop), self.text_bias) for each in set(patterns)}

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            self.keys[layer][:, :, place] = k
            self.values[layer][:, :, place] = v
            return readers[patterns[layer]](q, self.keys[layer], self.values[layer])

        cos, sin = self.rotation
        inputs = (inputs + self.pooled.unflatten(0, (-1, len(inputs)))).flatten(0, 1)
        return self.generator.transformer(inputs, attend, (cos[start:stop], sin[start:stop]))


def bytes_per_row(generator: Generator, layout: Layout) -> int:
    """What one pass of one candidate holds in its cache, at most."""
    config = generator.config
    return 2 * config.layers * (config.text_length + layout.size) * config.width * torch.float32.itemsize
