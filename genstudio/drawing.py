"""Candidates on their way from a request to codes, in batches, through one generator or two."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from PIL import Image
from torch import Tensor

from genstudio.editing.briefs import Brief, continuing, make_brief, staged
from genstudio.editing.canvas import carried_on
from genstudio.files.pictures import decode_picture
from genstudio.models.conditions import Given
from genstudio.models.pixels import from_image, to_image
from genstudio.sampling.artist import Artist
from genstudio.sampling.sampler import Drawing, batch_limit, draw, text_columns
from genstudio.settings import Inputs, Request, Settings

UNDRAWN = 0.86  # the grey of a preview's empty part, on the scale of -1 to 1
# A motion model has only to keep the thing as it is. Chance and guidance would wear it away, frame by frame.
FAITHFUL = Settings(guidance=1, temperature=0, min_p=0)
# Words that name no motion here, though a motion model knows them: a place, or lettering.
NO_MOTION = re.compile(r"""((?:\b(?:to|on) the )?\b(?:left|right) of\b|"[^"]*"|\bsay(?:s|ing) \w+)""", re.IGNORECASE)


@dataclass
class Candidate:
    seed: int
    artist: Artist
    ids: Tensor  # [2, L]: the prompt, and what to steer away from
    settings: Settings
    brief: Brief
    codes: Tensor | None = None  # [T, h, w, P], once it is drawn
    score: float | None = None
    pixels: Tensor | None = None

    def decoded(self, hold: bool = False) -> Tensor:
        """Bytes [T, H, W, C]. One at a time, since convolutions round differently in batches of different sizes."""
        if self.pixels is not None:
            return self.pixels
        assert self.codes is not None
        pixels = self.artist.tokenizer.decode(self.codes[None], as_bytes=True)[0, : self.brief.frames]
        if self.brief.first is not None:
            pixels = carried_on(self.brief.first, pixels, self.artist.tokenizer.stride)
        pixels = pixels.flip(self.brief.mirrored)
        self.pixels = pixels if hold else None
        return pixels


def shared_out(
    prompt: str, first: tuple[Artist, Inputs], motion: tuple[Artist, Inputs] | None = None
) -> tuple[str, str]:
    """What the first stage draws of a prompt, and what a motion model reads."""
    if motion is None:
        return prompt, prompt
    parts = NO_MOTION.split(prompt)
    pictured = (part if number % 2 else motion[0].vocabulary.without_known(part) for number, part in enumerate(parts))
    return " ".join("".join(pictured).split()), " ".join(parts[::2])


def first_stage(request: Request, seeds: range, artist: Artist, inputs: Inputs, prompt: str) -> list[Candidate]:
    settings = FAITHFUL if artist.generator.config.first_frame == "given" else request.settings
    texts = [prompt, settings.negative if settings.guidance != 1 else ""]
    encode = partial(artist.vocabulary.encode, texts, artist.generator.config.text_length)
    ids, by_seed = encode(), artist.generator.spec.looks > 0
    if torch.equal(*ids) and not (
        inputs.files and artist.generator.config.conditioned
    ):  # there is nothing to guide by, so one pass does
        settings = replace(settings, guidance=1)
    brief = make_brief(artist, inputs, prompted=not torch.equal(*ids))
    return [
        Candidate(seed, artist, encode(seed) if by_seed else ids, replace(settings, negative=""), brief)
        for seed in seeds
    ]


def animated(pictures: list[Candidate], motion: Artist, frames: int, prompt: str) -> list[Candidate]:
    """The candidates that continue these finished ones, and take their scores."""
    ids, channels = (
        motion.vocabulary.encode([prompt, ""], motion.generator.config.text_length),
        motion.tokenizer.config.channels,
    )
    firsts = (staged(decode_picture(to_image(each.decoded()), channels), motion, inset=True) for each in pictures)
    briefs = (continuing(motion, from_image(first), frames) for first in firsts)
    pairs = zip(pictures, briefs, strict=True)
    return [Candidate(each.seed, motion, ids, FAITHFUL, brief, score=each.score) for each, brief in pairs]


def draw_all(candidates: Sequence[Candidate]) -> Iterator[tuple[float, Callable[[int], list[Image.Image]]]]:
    """Give each its codes. After every step, yields the share that is done, and a way to preview the batch."""
    groups: dict[object, list[Candidate]] = defaultdict(list)
    for each in candidates:  # those that can share a batch without effect on each other
        given = each.brief.given and tuple(part is None for part in each.brief.given)
        columns = text_columns(each.artist.generator, each.ids)
        groups[each.artist, each.settings, columns, each.brief.frames, given].append(each)
    done = 0
    for group in groups.values():
        artist, settings = group[0].artist, group[0].settings
        frames = artist.tokenizer.code_frames(group[0].brief.frames)
        size = batch_limit(artist.generator, frames)
        for batch in (group[start : start + size] for start in range(0, len(group), size)):
            ids, negative = torch.stack([each.ids for each in batch]).unbind(1)
            seeds = [each.seed for each in batch]
            for drawing in draw(artist.generator, ids, negative, seeds, settings, frames, _given(batch)):
                share = (done + len(batch) * drawing.done / drawing.layout.size) / len(candidates)
                yield share, partial(_preview, batch, drawing)
            done += len(batch)
            for each, codes in zip(batch, drawing.codes.cpu(), strict=True):
                each.codes = codes


def _given(batch: list[Candidate]) -> Given | None:
    first = batch[0].brief
    if first.given is None or all(each.brief is first and first.strength is None for each in batch):
        return first.given
    rows = zip(*(each.brief.given_for(each.seed) for each in batch), strict=True)
    return Given(*(None if parts[0] is None else torch.cat(parts) for parts in rows))  # type: ignore[arg-type]


def _preview(batch: list[Candidate], drawing: Drawing, count: int) -> list[Image.Image]:
    """The first so many of a batch as far as they have come: for a clip, its latest whole frame."""
    tokenizer, drawn = batch[0].artist.tokenizer, drawing.drawn
    frame = max(0, int(drawn.flatten(1).all(1).sum()) - 1)
    shown = slice(
        max(0, frame - tokenizer.config.decoder_blocks) if tokenizer.config.time_stride > 1 else frame, frame + 1
    )
    codes, drawn = drawing.codes[:count, shown], drawn[shown, ..., None]
    # The decoder looks across the front, so it needs something plausible there. The first code will do.
    pixels = tokenizer.decode(codes.where(drawn, codes[:, :1, :1, :1]))[:, -1:]
    visible = drawn[-1:].repeat_interleave(tokenizer.stride, 1).repeat_interleave(tokenizer.stride, 2)
    return [
        to_image(clip.flip(each.brief.mirrored))
        for clip, each in zip(pixels.where(visible, UNDRAWN), batch, strict=False)
    ]
