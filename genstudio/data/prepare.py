"""One file to the pixels that training sees."""

import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, repeat
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np
from PIL import Image

from genstudio.data.items import Item
from genstudio.errors import StudioError, one_line
from genstudio.files.footage import Footage
from genstudio.files.pictures import Fit, fit_picture
from genstudio.files.sketches import CHANNELS, SketchKind, sketch_pixels
from genstudio.settings import USUAL_FPS

IN_MEMORY = 2**22  # bytes of one file's frames; the rest waits on disk


@dataclass(frozen=True)
class Preparation:
    height: int
    width: int
    channels: int = 3
    fit: Fit = "crop"
    crops: int = 16  # of each picture, when `fit` is "native"
    fps: float = USUAL_FPS
    sketch: SketchKind | None = None  # if set, the channels of each item's paired sketch follow its own

    @property
    def views(self) -> int:
        return 1 + self.crops if self.fit == "native" else 1

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of one view of one frame: [H, W, C]."""
        return self.height, self.width, self.channels + (CHANNELS[self.sketch] if self.sketch else 0)


@dataclass(frozen=True)
class Prepared:
    pixels: IO[bytes]  # every view of the first frame, then of the second
    extent: tuple[int, int, int]  # the file's own width and height, and the frames taken


@dataclass(frozen=True)
class Unreadable:
    reason: str
    lasting: bool  # the fault is in the content, not in getting at it


def prepare(item: Item, how: Preparation) -> Prepared | Unreadable:
    pixels, count = SpooledTemporaryFile(IN_MEMORY), 0  # noqa: SIM115
    try:
        with item.footage() as footage:
            frames = footage.frames(how.fps, how.channels, None if how.fit == "native" else max(how.height, how.width))
            for image, sketch in zip(frames, _sketches(item, how), strict=False):
                pixels.write(_views(image, sketch, how, item.source).tobytes())
                count += 1
    except (StudioError, OSError) as error:
        pixels.close()
        return Unreadable(getattr(error, "strerror", None) or one_line(error), isinstance(error, StudioError))
    width, height = footage.size
    turned = (image.width > image.height) != (width > height)
    pixels.seek(0)
    return Prepared(pixels, (height, width, count) if turned else (width, height, count))


def header_of(item: Item) -> Footage | None:
    """Its size and length alone, or `None` if those cannot be read."""
    try:
        with item.footage() as footage:
            return footage
    except (StudioError, OSError):
        return None


def _sketches(item: Item, how: Preparation) -> Iterator[Image.Image | None]:
    """One for each frame of `item`, and on without end."""
    with ExitStack() as stack:
        try:
            paired = stack.enter_context(item.sketch.footage()).frames(how.fps) if how.sketch and item.sketch else ()
            yield from chain(paired, repeat(None))
        except StudioError as error:
            raise StudioError(f"its sketch cannot be used: {error}") from None


def _views(image: Image.Image, sketch: Image.Image | None, how: Preparation, source: str) -> np.ndarray:
    """[views, H, W, C]. The first view is always the whole picture, by which its copies are recognised."""

    def layers(height: int, width: int, fit: Fit) -> np.ndarray:
        own = np.asarray(fit_picture(image, height, width, fit))
        if how.sketch is None:
            return own
        blank = np.zeros((height, width, CHANNELS[how.sketch]), np.uint8)
        return np.concatenate([own, sketch_pixels(sketch, how.sketch, height, width, fit) if sketch else blank], -1)

    whole = layers(how.height, how.width, how.fit)
    if image.width < how.width or image.height < how.height or how.views == 1:
        return np.broadcast_to(whole, (how.views, *whole.shape))
    random = np.random.default_rng(zlib.crc32(source.encode(errors="replace")))
    corners = random.integers([image.width - how.width + 1, image.height - how.height + 1], size=(how.crops, 2))
    native = layers(image.height, image.width, "crop")
    return np.stack([whole, *(native[y : y + how.height, x : x + how.width] for x, y in corners.tolist())])
