"""The one sampler, shared by training previews, the command line and the page."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from genstudio.attention.layout import Layout
from genstudio.models.conditions import FREE, Given
from genstudio.models.generator import Generator
from genstudio.models.vocabulary import PAD
from genstudio.sampling.cache import MOST_AHEAD, CachedStream, bytes_per_row
from genstudio.sampling.choice import Noise, choose, guide
from genstudio.sampling.published import Published, PublishedStream
from genstudio.settings import Settings

TEXT_BUCKET = 8
CACHE_BYTES = 2**30
MAX_BATCH = 32
GUESSED_ROWS = 16  # a pass of so many rows takes little longer than one of two, as it waits for the weights


class Stream(Protocol):
    """A network's part in one call. Its rows are the candidates, and under guidance the same again."""

    def advance(self, slots: Tensor, start: int, stop: int) -> None:
        """Go on to the steps that draw from `start` to `stop`, given the candidates' codes [B, N + 1, P] so far."""

    def logits(self, chosen: Sequence[Tensor]) -> Tensor:
        """[rows, Q, K] for the next part of this step, given the candidates' codes [B, Q] of its earlier parts."""


@dataclass(frozen=True)
class Drawing:
    """A batch, part of the way through."""

    layout: Layout
    slots: Tensor  # [B, N + 1, P], blank or guessed where nothing is drawn yet; the sampler goes on writing to it
    done: int  # slots drawn

    @property
    def codes(self) -> Tensor:
        """[B, T, h, w, P], with code 0 where nothing is drawn yet."""
        return self.layout.to_grid(self.slots) * self.drawn[..., None]

    @property
    def drawn(self) -> Tensor:
        """[T, h, w]."""
        return self.layout.slot_index < self.done


def batch_limit(generator: Generator | Published, frames: int | None = None) -> int:
    """How many candidates to draw at once."""
    row = (
        generator.bytes_per_row()
        if isinstance(generator, Published)
        else bytes_per_row(generator, generator.layout(frames))
    )
    return max(1, min(MAX_BATCH, CACHE_BYTES // (2 * row)))


def text_columns(generator: Generator | Published, ids: Tensor) -> int:
    """How much of `ids` [B, L] is computed. Prompts may share a batch without effect if this is equal for each."""
    if generator.config.padding == "learned":
        return ids.shape[1]
    return -(-int((ids != PAD).sum(1).max()) // TEXT_BUCKET) * TEXT_BUCKET


@torch.inference_mode()
def draw(
    generator: Generator | Published,
    ids: Tensor,
    negative: Tensor,
    seeds: Sequence[int],
    settings: Settings,
    frames: int | None = None,
    given: Given | None = None,
) -> Iterator[Drawing]:
    """Draw one candidate of `frames` frames of codes for each seed, and yield after every step.

    `ids` and `negative` are [B, L]. Both guidance passes run as one batch, and each part is guided and chosen
    before both passes are given it for the next. `given` has a row for each seed, or one for all.

    In raster order a small batch guesses the next few codes, and draws them all in one pass (Jacobi decoding). Each
    stands if all the guesses before it were right, and the rest are the next guesses. Noise belongs to a position,
    so the result is the same as without.
    """
    layout, count, guided = generator.layout(frames), len(seeds), settings.guidance != 1
    text = torch.cat([ids, negative]) if guided else ids
    text, sizes = text[:, : text_columns(generator, text)], [size for size, _ in generator.spec.codebooks]
    stream: Stream = (
        PublishedStream(generator, text, guided)
        if isinstance(generator, Published)
        else CachedStream(generator, layout, text, given)
    )
    noise, slots = (
        Noise(seeds, layout, len(sizes)),
        torch.tensor(sizes, device=layout.device).repeat(count, layout.size + 1, 1),
    )
    kept = None if given is None else layout.to_slots(given.kept.to(layout.device))
    ahead = min(MOST_AHEAD, GUESSED_ROWS // len(text)) if layout.serial and isinstance(stream, CachedStream) else 1
    start, stop, ends = 0, 0, dict(layout.steps)
    while start < layout.size:
        reached, stop = stop, min(layout.size, max(ends[start], start + ahead))
        if ahead > 1:
            slots[:, reached:stop] = slots[:, reached - 1, None].clone()
            guesses = slots[:, start : stop - 1].clone()
        stream.advance(slots, start, stop)
        chosen: list[Tensor] = []
        for index, size in enumerate(sizes):
            logits = stream.logits(chosen)
            logits = guide(logits[:count], logits[count:] if guided else None, settings)
            codes = choose(logits, noise.at(start, stop, index, size), settings)
            if kept is not None:
                codes = codes.where(kept[:, start:stop, index] == FREE, kept[:, start:stop, index])
            slots[:, start:stop, index] = codes
            chosen.append(codes)
        if ahead > 1:
            start += 1 + [*(slots[:, start : stop - 1] == guesses).all((0, 2)).tolist(), False].index(False)
        else:
            start = stop
        yield Drawing(layout, slots, start)


def finish(drawings: Iterator[Drawing]) -> Tensor:
    """The finished codes [B, T, h, w, P]."""
    return deque(drawings, maxlen=1)[0].codes
