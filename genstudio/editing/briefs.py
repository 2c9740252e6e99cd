"""Every task is sampling with some codes given. A brief says which, and how the drawn frames become the result."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from genstudio.editing.canvas import Canvas
from genstudio.editing.sources import MAX_EDITED_PIXELS, at_own_size, opened, read_mask, some_frames
from genstudio.errors import StudioError
from genstudio.files.pictures import Fit, fit_picture
from genstudio.files.sketches import sketch_pixels
from genstudio.models.conditions import FREE, Given, blots
from genstudio.models.pixels import from_image
from genstudio.sampling.artist import Artist
from genstudio.settings import Inputs

PLAIN = 12  # bytes by which a plain background may vary
REDRAWN = 0.3  # a code with less of its pixels masked is kept, or drawing would stray before it met the mask's edge


@dataclass(frozen=True)
class Brief:
    frames: int  # of the result
    fps: float
    given: Given | None = None  # with one row
    strength: float | None = None  # if set, each seed redraws blots that cover this share of the given codes
    first: Tensor | None = None  # bytes [T, H, W, C] that stand in for the first decoded frames
    mirrored: tuple[int, ...] = ()  # the axes of [T, H, W, C] along which the generator sees it all reversed
    finish: Callable[[Tensor], Tensor] = lambda pixels: pixels  # from decoded bytes [T, H, W, C] to the result's

    def given_for(self, seed: int) -> Given:
        assert self.given is not None
        if self.strength is None:
            return self.given
        noise = torch.from_numpy(np.random.default_rng([seed, 1]).random((1, 5, 5), np.float32))
        redrawn = blots(noise, *self.given.kept.shape[2:4])[..., None] < self.strength
        return self.given._replace(kept=self.given.kept.masked_fill(redrawn, FREE))


def make_brief(artist: Artist, inputs: Inputs, prompted: bool) -> Brief:
    """Read the files of `inputs`, which `artist` is known to be able to use."""
    if inputs.mask is not None or inputs.recolour:
        brief = _edit(artist, inputs, prompted)
    elif inputs.source is not None:
        brief = _from_source(artist, inputs)
    else:
        brief = Brief(inputs.frames or artist.frames, artist.fps)
    return brief if inputs.sketch is None else _with_sketch(artist, brief, inputs)


def _edit(artist: Artist, inputs: Inputs, prompted: bool) -> Brief:
    """Completion, manipulation and recolouring. A clip keeps its own rate, so that none of its frames is lost."""
    with opened(inputs.source, inputs.source_role) as footage:
        fps = artist.fps if inputs.video is None else footage.rate or artist.fps
        pixels = at_own_size(footage, fps, 1 if inputs.video is None else inputs.frames)
    pixels = pixels.expand(inputs.frames or 1, -1, -1, -1) if len(pixels) == 1 else pixels
    frames, height, width, _ = pixels.shape
    if frames * height * width > MAX_EDITED_PIXELS:
        raise StudioError(f"so many frames of the image hold over {MAX_EDITED_PIXELS // 10**6} million pixels")
    everywhere = torch.ones(1, height, width, dtype=torch.bool)
    mask = everywhere if inputs.mask is None else read_mask(inputs.mask, fps, frames, height, width)
    tokenizer = artist.tokenizer
    canvas = Canvas(pixels, mask, artist.size, tokenizer.config.channels)
    may_mirror = artist.generator.config.mirrors and not inputs.recolour and inputs.sketch is None
    # What is drawn first follows the prompt best, and what is drawn last follows its surroundings.
    mirrored = canvas.axes_with_mask(late=prompted) if may_mirror else ()
    kept = tokenizer.encode((canvas.seen if inputs.recolour else canvas.emptied()).flip(mirrored)[None]).cpu()
    hidden = F.avg_pool2d(canvas.hidden.flip(mirrored).float().movedim(-1, 1), tokenizer.stride).movedim(1, -1)
    redrawn = tokenizer.grouped(hidden[None]).amax(2) >= min(1e-6 if inputs.recolour else REDRAWN, float(hidden.max()))
    if inputs.recolour:
        redrawn = redrawn & torch.tensor([name == "colour" for name in tokenizer.config.part_names])
    finish = canvas.recoloured if inputs.recolour else partial(canvas.pasted, stride=tokenizer.stride)
    return Brief(frames, fps, Given(kept.masked_fill(redrawn, FREE)), mirrored=mirrored, finish=finish)


def _from_source(artist: Artist, inputs: Inputs) -> Brief:
    """Variations on a picture, or a clip that begins with given frames."""
    channels, wanted = artist.tokenizer.config.channels, 1 if inputs.video is None else inputs.frames
    with opened(inputs.source, inputs.source_role) as footage:
        images = some_frames(footage, artist.fps, wanted, channels=channels, at_least=max(artist.size))
        if footage.is_clip and inputs.video is not None:
            pixels = torch.cat([from_image(fit_picture(image, *artist.size)) for image in images])
        else:
            pixels = from_image(staged(next(images), artist))
    frames = inputs.frames or (len(pixels) if len(pixels) > 1 else artist.frames)
    if frames == 1:
        return Brief(1, artist.fps, Given(artist.tokenizer.encode(pixels[None]).cpu()), inputs.strength)
    keep = inputs.keep or (len(pixels) if frames > len(pixels) else 1)
    if keep > len(pixels):
        raise StudioError(f"cannot keep {keep} frames of a clip that has {len(pixels)} at {artist.fps:g} a second")
    if keep >= frames:
        raise StudioError(f"keeping {keep} of {frames} frames leaves none to draw; ask for more frames")
    return continuing(artist, pixels[:keep], frames)


def continuing(artist: Artist, first: Tensor, frames: int) -> Brief:
    """A clip that begins with the bytes `first` [T, H, W, C], which stay as they are in the result."""
    kept, whole = _all_free(artist, frames), 1 + (len(first) - 1) // artist.tokenizer.config.time_stride
    kept[:, :whole] = artist.tokenizer.encode(first[None])[:, :whole]
    return Brief(frames, artist.fps, Given(kept), first=first)


def staged(image: Image.Image, artist: Artist, inset: bool = False) -> Image.Image:
    """A picture as a first frame. If the model wants a margin and the thing has none, it is set back to make room."""
    (height, width), margin = artist.size, artist.generator.config.margin
    if not margin:
        return fit_picture(image, height, width)
    top, left, whole = round(margin * height), round(margin * width), fit_picture(image, height, width, "pad")
    pixels = np.array(whole, np.int16)
    pixels[top : height - top, left : width - left] = pixels[0, 0]
    if not inset and np.abs(pixels - pixels[0, 0]).max() <= PLAIN:
        return whole
    corners = pixels[:: height - 1, :: width - 1].reshape(4, -1)
    behind = np.median(corners, 0) if np.ptp(corners, 0).max() <= 3 * PLAIN else (255, 255, 255, 0)[: len(image.mode)]
    frame = Image.new(image.mode, (width, height), tuple(map(int, behind)))
    frame.paste(fit_picture(image, height - 2 * top, width - 2 * left, "pad"), (left, top))
    return frame


def _with_sketch(artist: Artist, brief: Brief, inputs: Inputs) -> Brief:
    """A sketch with fewer frames than the result guides the first ones."""
    kind, tokenizer = artist.generator.config.sketch, artist.tokenizer
    assert kind != "none"
    decides = inputs.frames is None and inputs.source is None and artist.frames > 1
    fit: Fit = "crop" if kind == "labels" else "pad"
    with opened(inputs.sketch, "sketch") as footage:
        images = some_frames(footage, brief.fps, None if decides else brief.frames)
        pixels = torch.from_numpy(np.stack([sketch_pixels(image, kind, *artist.size, fit) for image in images]))
        if kind == "lines" and not pixels.any():
            raise StudioError("it has no lines")
    frames = len(pixels) if decides and len(pixels) > 1 else brief.frames
    times = torch.arange(0, tokenizer.pixel_frames(tokenizer.code_frames(frames)), tokenizer.config.time_stride)
    times = times.clamp(max=frames - 1)
    kept = _all_free(artist, frames) if brief.given is None else brief.given.kept
    given = Given(kept, pixels[times.clamp(max=len(pixels) - 1)][None], (times < len(pixels))[None])
    return replace(brief, frames=frames, given=given)


def _all_free(artist: Artist, frames: int) -> Tensor:
    spec = artist.generator.spec
    return torch.full((1, artist.tokenizer.code_frames(frames), spec.rows, spec.columns, len(spec.codebooks)), FREE)
