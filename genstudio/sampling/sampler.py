"""The one sampler, shared by training previews, the command line and the page."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from genstudio.attention.layout import Layout
from genstudio.models.generator import Generator
from genstudio.models.vocabulary import PAD
from genstudio.sampling.cache import CachedStream, bytes_per_row
from genstudio.sampling.choice import Noise, choose, guide
from genstudio.settings import Settings

TEXT_BUCKET = 8
CACHE_BYTES = 2**30
MAX_BATCH = 32


@dataclass(frozen=True)
class Drawing:
    """A batch, part of the way through."""

    layout: Layout
    slots: Tensor  # [B, N, P]; the sampler goes on writing to it
    done: int  # slots drawn

    @property
    def codes(self) -> Tensor:
        """[B, T, h, w, P], with code 0 where nothing is drawn yet."""
        return self.layout.to_grid(self.slots)

    @property
    def drawn(self) -> Tensor:
        """[T, h, w]."""
        return self.layout.slot_index < self.done


def batch_limit(generator: Generator) -> int:
    """How many candidates to draw at once."""
    return max(1, min(MAX_BATCH, CACHE_BYTES // (2 * bytes_per_row(generator, generator.layout()))))


def text_columns(generator: Generator, ids: Tensor) -> int:
    """How much of `ids` [B, L] is computed. Prompts may share a batch without effect if this is equal for each."""
    if generator.config.padding == "learned":
        return ids.shape[1]
    return -(-int((ids != PAD).sum(1).max()) // TEXT_BUCKET) * TEXT_BUCKET


@torch.inference_mode()
def draw(
    generator: Generator, ids: Tensor, negative: Tensor, seeds: Sequence[int], settings: Settings
) -> Iterator[Drawing]:
    """Draw one candidate for each seed, and yield after every step.

    `ids` and `negative` are [B, L]. Both guidance passes run as one batch, and each part is guided and chosen
    before both passes are given it for the next.
    """
    layout, count, guided = generator.layout(), len(seeds), settings.guidance != 1
    text = torch.cat([ids, negative]) if guided else ids
    stream = CachedStream(generator, layout, text[:, : text_columns(generator, text)])
    noise = Noise(seeds, layout, len(generator.parts))
    described = torch.cat(generator.describe(generator.blank_codes(count, 1)), -1).repeat(1, layout.size + 1, 1)
    slots = layout.positions.new_zeros(count, layout.size, len(generator.parts))
    for start, stop in layout.steps:
        hidden = stream.advance(generator.slot_inputs(described, layout, start, stop), start, stop)
        chosen: list[Tensor] = []
        for index, part in enumerate(generator.parts):
            logits = part(hidden, [earlier.repeat(1 + guided, 1, 1) for earlier in chosen])
            logits = guide(logits[:count], logits[count:] if guided else None, settings)
            slots[:, start:stop, index] = codes = choose(logits, noise.at(start, stop, index, part.size), settings)
            chosen.append(part.describe(codes))
        described[:, start:stop] = torch.cat(chosen, -1)
        yield Drawing(layout, slots, stop)


def finish(drawings: Iterator[Drawing]) -> Tensor:
    """The finished codes [B, T, h, w, P]."""
    return deque(drawings, maxlen=1)[0].codes
