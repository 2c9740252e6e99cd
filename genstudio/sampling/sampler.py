"""The one sampler, shared by training previews, the command line and the page."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

from genstudio.attention.layout import Layout
from genstudio.models.conditions import FREE, Given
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
    slots: Tensor  # [B, N + 1, P], blank where nothing is drawn yet; the sampler goes on writing to it
    done: int  # slots drawn

    @property
    def codes(self) -> Tensor:
        """[B, T, h, w, P], with code 0 where nothing is drawn yet."""
        return self.layout.to_grid(self.slots) * self.drawn[..., None]

    @property
    def drawn(self) -> Tensor:
        """[T, h, w]."""
        return self.layout.slot_index < self.done


def batch_limit(generator: Generator, frames: int | None = None) -> int:
    """How many candidates to draw at once."""
    return max(1, min(MAX_BATCH, CACHE_BYTES // (2 * bytes_per_row(generator, generator.layout(frames)))))


def text_columns(generator: Generator, ids: Tensor) -> int:
    """How much of `ids` [B, L] is computed. Prompts may share a batch without effect if this is equal for each."""
    if generator.config.padding == "learned":
        return ids.shape[1]
    return -(-int((ids != PAD).sum(1).max()) // TEXT_BUCKET) * TEXT_BUCKET


@torch.inference_mode()
def draw(
    generator: Generator,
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
    """
    layout, count, guided = generator.layout(frames), len(seeds), settings.guidance != 1
    text = torch.cat([ids, negative]) if guided else ids
    stream = CachedStream(generator, layout, text[:, : text_columns(generator, text)])
    noise, slots = Noise(seeds, layout, len(generator.parts)), generator.blank_codes(count, layout.size + 1)
    kept = None if given is None else layout.to_slots(given.kept.to(layout.device))
    surveyed = None if given is None else _surveyed(generator, given, layout)
    for start, stop in layout.steps:
        near = slots[:, layout.neighbours[start:stop, : generator.neighbours].flatten()]
        inputs = generator.slot_inputs(torch.cat(generator.describe(near), -1), layout.positions[start:stop])
        if surveyed is not None:  # the other pass goes without, so that guidance strengthens these as it does text
            inputs = torch.cat([inputs + generator.heed(surveyed[:, start:stop]), *[inputs] * guided])
        hidden = stream.advance(inputs, start, stop)
        chosen: list[Tensor] = []
        for index, part in enumerate(generator.parts):
            logits = part(hidden, [earlier.repeat(1 + guided, 1, 1) for earlier in chosen])
            logits = guide(logits[:count], logits[count:] if guided else None, settings)
            codes = choose(logits, noise.at(start, stop, index, part.size), settings)
            if kept is not None:
                codes = codes.where(kept[:, start:stop, index] == FREE, kept[:, start:stop, index])
            slots[:, start:stop, index] = codes
            chosen.append(part.describe(codes))
        yield Drawing(layout, slots, stop)


def _surveyed(generator: Generator, given: Given, layout: Layout) -> Tensor | None:
    """[B, N, condition width]. It goes frame by frame, since convolutions round differently in other batches."""
    if generator.surveyor is None:
        return None
    surveyed = generator.embed_place.new_empty(*given.kept.shape[:4], generator.config.condition_width)
    for row, frame in product(*map(range, given.kept.shape[:2])):
        one = (None if each is None else each[row, frame][None, None].to(layout.device) for each in given)
        surveyed[row, frame] = generator.survey(Given(*one))[0, 0]  # type: ignore[index, arg-type]
    return layout.to_slots(surveyed)


def finish(drawings: Iterator[Drawing]) -> Tensor:
    """The finished codes [B, T, h, w, P]."""
    return deque(drawings, maxlen=1)[0].codes
