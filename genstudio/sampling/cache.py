"""The key-value cache of one call to the sampler: text, then slots in step order.

In a clip the slots go round a ring that is only as long as its layer's pattern looks back, so it rolls.
"""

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
        self.capacities = {pattern: layout.capacity(pattern) for pattern in set(generator.patterns)}
        self.keys: list[Tensor] = []
        self.values: list[Tensor] = []

        def prefill(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            size = self.length + self.capacities[generator.patterns[layer]]
            for cache, new in ((self.keys, k), (self.values, v)):
                cache.append(new.new_empty(len(rows), new.shape[1], size, new.shape[3]))
                cache[layer][:, :, : self.length] = new[rows]
            return attend_text(q, k, v)

        generator.transformer(text.inputs, prefill, generator.rotation(layout.positions[:0], self.length))

    def advance(self, inputs: Tensor, start: int, stop: int) -> Tensor:
        """The hidden states [B, Q, D] of one step. `inputs` [B / passes, Q, D] serve every guidance pass."""
        layout, slots = self.layout, torch.arange(start, stop, device=inputs.device)
        places = {pattern: self.length + slots % size for pattern, size in self.capacities.items()}
        readers = {
            pattern: Reader(layout.window(pattern, start, stop, size), self.text_bias)
            for pattern, size in self.capacities.items()
        }

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            pattern = self.generator.patterns[layer]
            self.keys[layer].index_copy_(2, places[pattern], k)
            self.values[layer].index_copy_(2, places[pattern], v)
            return readers[pattern](q, self.keys[layer], self.values[layer])

        inputs = (inputs + self.pooled.unflatten(0, (-1, len(inputs)))).flatten(0, 1)
        return self.generator.transformer(inputs, attend, self.generator.rotation(layout.positions[start:stop]))


def bytes_per_row(generator: Generator, layout: Layout) -> int:
    """What one pass of one candidate holds in its cache, at most."""
    config = generator.config
    places = sum(config.text_length + layout.capacity(pattern) for pattern in generator.patterns)
    return 2 * places * config.width * torch.float32.itemsize
