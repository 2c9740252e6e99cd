"""One file to the pixels that training sees."""

import zlib
from dataclasses import dataclass

import numpy as np
from PIL import Image

from genstudio.data.items import Item
from genstudio.errors import StudioError, one_line
from genstudio.files.pictures import Fit, decode_picture, fit_picture, open_picture


@dataclass(frozen=True)
class Preparation:
    height: int
    width: int
    channels: int = 3
    fit: Fit = "crop"
    crops: int = 16  # of each picture, when `fit` is "native"

    @property
    def views(self) -> int:
        return 1 + self.crops if self.fit == "native" else 1

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one view: [T, H, W, C]."""
        return 1, self.height, self.width, self.channels


@dataclass(frozen=True)
class Prepared:
    pixels: bytes  # every view
    size: tuple[int, int]  # the file's own width and height


@dataclass(frozen=True)
class Unreadable:
    reason: str
    lasting: bool  # the fault is in the content, not in getting at it


def prepare(item: Item, how: Preparation) -> Prepared | Unreadable:
    try:
        with item.open() as file, open_picture(file) as opened:
            size = opened.size
            image = decode_picture(opened, how.channels, None if how.fit == "native" else max(how.height, how.width))
    except (StudioError, OSError) as error:
        return Unreadable(getattr(error, "strerror", None) or one_line(error), isinstance(error, StudioError))
    if (image.width > image.height) != (size[0] > size[1]):  # turned upright
        size = size[1], size[0]
    return Prepared(b"".join(view.tobytes() for view in _views(image, how, item.source)), size)


def size_of(item: Item) -> tuple[int, int] | None:
    """From the header alone, or `None` if that cannot be read."""
    try:
        with item.open() as file, open_picture(file) as opened:
            return opened.size
    except (StudioError, OSError):
        return None


def _views(image: Image.Image, how: Preparation, source: str) -> list[Image.Image]:
    """The first view is always the whole picture, by which its copies are recognised."""
    whole = fit_picture(image, how.height, how.width, how.fit)
    if image.width < how.width or image.height < how.height or how.views == 1:
        return [whole] * how.views
    random = np.random.default_rng(zlib.crc32(source.encode(errors="replace")))
    corners = random.integers([image.width - how.width + 1, image.height - how.height + 1], size=(how.crops, 2))
    return [whole, *(image.crop((x, y, x + how.width, y + how.height)) for x, y in corners.tolist())]
