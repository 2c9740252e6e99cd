"""The key-value cache of one call to the sampler: text, then slots in step order.

The slots go round a ring that is only as long as its layer's pattern looks back, so it rolls.
"""

from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor

from genstudio.attention.layout import Layout
from genstudio.attention.patterns import Pattern
from genstudio.models.conditions import Given
from genstudio.models.generator import Generator
from genstudio.models.stream import Reader, attend_text
from genstudio.sampling.picking import Picker, picks_of

MOST_AHEAD = 8  # slots in one pass of a serial order
TURNED_AT_ONCE = 1024  # slots whose rotary tables are made together


class CachedStream:
    """Runs the transformer over a stream one step at a time."""

    def __init__(self, generator: Generator, layout: Layout, ids: Tensor, given: Given | None = None) -> None:
        """Prefill with `ids` [B, L]. Rows with the same text share one pass."""
        self.generator, self.layout, self.length = generator, layout, ids.shape[1]
        self.surveyed = None if given is None else _surveyed(generator, given, layout)
        distinct, rows = ids.cpu().unique(dim=0, return_inverse=True)
        rows, text = rows.to(layout.device), generator.read_text(distinct.to(layout.device))
        self.text_bias, self.pooled = text.bias[rows], text.pooled[rows]
        self.drafts = None
        if generator.drafter is not None:  # one by one, as small products round differently in other batches
            drafts = [generator.draft(one, generator.read_text(one)) for one in distinct.to(layout.device).split(1)]
            self.drafts = torch.cat(drafts)[rows]  # type: ignore[arg-type]
        self.capacities = {pattern: _capacity(layout, pattern) for pattern in set(generator.patterns)}
        self.caches: list[tuple[Tensor, Tensor]] = []  # keys and values
        self._turned, self._rotation = range(0), generator.rotation(layout.positions[:0], self.length)

        def prefill(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            v = v.float() if v.is_cpu else v  # there, so few queries attend sooner in fp32
            size = self.length + self.capacities[generator.patterns[layer]]
            keys, values = v.new_empty(2, len(rows), v.shape[1], size, v.shape[3])
            keys[:, :, : self.length], values[:, :, : self.length] = k[rows], v[rows]
            self.caches.append((keys, values))
            return attend_text(q, k, v)

        generator.transformer(text.inputs, prefill, self._rotation)

    def advance(self, slots: Tensor, start: int, stop: int) -> None:
        generator, layout = self.generator, self.layout
        self._passes = len(self.pooled) // len(slots)
        near = slots[:, layout.neighbours[start:stop, : generator.neighbours].flatten()]
        inputs = generator.slot_inputs(torch.cat(generator.describe(near), -1), layout.positions[start:stop])
        if self.surveyed is not None:  # the other pass goes without, so that guidance strengthens these as it does text
            inputs = torch.cat([inputs + generator.heed(self.surveyed[:, start:stop]), *[inputs] * (self._passes - 1)])
        self._hidden, self._earlier = self._transform(inputs, start, stop).float(), list[Tensor]()

    def logits(self, chosen: Sequence[Tensor]) -> Tensor:
        parts = self.generator.parts
        if chosen:
            self._earlier.append(parts[len(chosen) - 1].describe(torch.cat([chosen[-1]] * self._passes)))
        return parts[len(chosen)](self._hidden, self._earlier)

    def _transform(self, inputs: Tensor, start: int, stop: int) -> Tensor:
        """The hidden states [B, Q, D] of one step. `inputs` [B / passes, Q, D] serve every pass alike."""
        layout, patterns = self.layout, self.generator.patterns
        readers: dict[str, Reader | Picker] = {}
        for pattern, size in self.capacities.items():
            picks = picks_of(layout, pattern, start, stop, size, self.length)
            readers[pattern.name] = (
                Picker(picks, self.text_bias, self.generator.config.heads, self.length + size)
                if picks
                else Reader(layout.window(pattern, start, stop, size), self.text_bias)
            )

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            keys, values = self.caches[layer]
            self._store(keys, k, start)
            self._store(values, v, start)
            return readers[patterns[layer].name](q, keys, values)

        if stop > self._turned.stop:
            self._turned = range(start, stop + TURNED_AT_ONCE)
            self._rotation = self.generator.rotation(layout.positions[start : self._turned.stop])
        rotation = self._rotation[start - self._turned.start : stop - self._turned.start]
        inputs = (inputs + self.pooled.unflatten(0, (-1, len(inputs)))).flatten(0, 1)
        if self.drafts is not None:
            inputs += self.drafts[:, layout.positions[start:stop, 1], layout.positions[start:stop, 2]]
        return self.generator.transformer(inputs, attend, rotation)

    def _store(self, cache: Tensor, new: Tensor, slot: int) -> None:
        count, end = new.shape[2], cache.shape[2]
        place = self.length + slot % (end - self.length)
        if place + count <= end:
            cache[:, :, place : place + count] = new
        else:
            cache[:, :, place:] = new[:, :, : end - place]
            cache[:, :, self.length : self.length + place + count - end] = new[:, :, end - place :]


def _capacity(layout: Layout, pattern: Pattern) -> int:
    return min(layout.size, layout.capacity(pattern) + MOST_AHEAD * layout.serial)


def _surveyed(generator: Generator, given: Given, layout: Layout) -> Tensor | None:
    """[B, N, condition width]. It goes frame by frame, since convolutions round differently in other batches."""
    if generator.surveyor is None:
        return None
    surveyed = generator.embed_place.new_empty(*given.kept.shape[:4], generator.config.condition_width)
    for row, frame in product(*map(range, given.kept.shape[:2])):
        one = (None if each is None else each[row, frame][None, None].to(layout.device) for each in given)
        surveyed[row, frame] = generator.survey(Given(*one))[0, 0]  # type: ignore[index, arg-type]
    return layout.to_slots(surveyed)


def bytes_per_row(generator: Generator, layout: Layout) -> int:
    """What one pass of one candidate holds in its cache, at most."""
    config = generator.config
    places = sum(config.text_length + _capacity(layout, pattern) for pattern in generator.patterns)
    return 2 * places * config.width * torch.float32.itemsize
