"""The pictures, clips, masks and sketches of a request, read within limits."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from genstudio.errors import StudioError
from genstudio.files.footage import Footage, folder_footage, open_footage
from genstudio.files.pictures import decode_picture
from genstudio.files.videos import Shot
from genstudio.models.pixels import from_image, to_image
from genstudio.settings import MAX_FRAMES

MAX_EDITED_PIXELS = 2**28  # in all the frames of a clip that is edited at its own resolution


def name_of(source: Any) -> str:
    return Path(source).name if isinstance(source, str | Path) else "pixels"


@contextmanager
def opened(source: Any, role: str) -> Iterator[Footage]:
    """A path, a Pillow image, a list of them, a `Result`, or bytes [T, H, W, C] or [H, W, C]. Errors name it."""
    try:
        if not isinstance(source, str | Path):
            yield _in_memory(source)
        elif (path := Path(source).expanduser()).is_dir():
            yield folder_footage(path)
        elif path.is_file():
            with open_footage(path) as footage:
                yield footage
        else:
            raise StudioError("there is no such file")
    except (StudioError, OSError) as error:
        where = f" {source}" if isinstance(source, str | Path) else ""
        raise StudioError(f"cannot use the {role}{where}: {getattr(error, 'strerror', None) or error}") from None


def _images(source: Any) -> list[Image.Image]:
    source = getattr(source, "pixels", source)
    if isinstance(source, Tensor | np.ndarray):
        pixels = source.cpu() if isinstance(source, Tensor) else torch.from_numpy(source.copy())
        if pixels.dtype not in (torch.uint8, torch.bool) or pixels.ndim not in (2, 3, 4) or not pixels.numel():
            raise StudioError("an array must hold bytes, as [height, width, channels] or with frames first")
        pixels = pixels * 255 if pixels.dtype == torch.bool else pixels
        frames = pixels[None, ..., None] if pixels.ndim == 2 else pixels.reshape(-1, *pixels.shape[-3:])
        if frames.shape[-1] > 4:
            raise StudioError(f"channels come last in an array, and this one is {list(pixels.shape)}")
        return [to_image(frame[None].squeeze(-1).to(torch.uint8)) for frame in frames]
    images = list(source) if isinstance(source, list | tuple) else [source]
    if not images or not all(isinstance(image, Image.Image) and image.size == images[0].size for image in images):
        raise StudioError("it must be a path, a Pillow image, a list of equal ones, a result or an array of bytes")
    return images


def _in_memory(source: Any) -> Footage:
    images = _images(source)
    shots = [Shot(None, partial(_decoded, image)) for image in images]
    return Footage(images[0].size, shots.__iter__, len(images), None, getattr(source, "fps", None))


def _decoded(image: Image.Image, channels: int, at_least: int | None) -> Image.Image:
    return decode_picture(image, channels)


def digest(source: Any, role: str) -> str:
    """Changes with the content."""
    with opened(source, role):
        if isinstance(source, str | Path):
            path = Path(source).expanduser()
            files = sorted(each for each in path.iterdir() if each.is_file()) if path.is_dir() else [path]
            parts = [_file_digest(file, (status := file.stat()).st_size, status.st_ctime_ns) for file in files]
        else:
            parts = [
                f"{image.mode}{image.size}".encode() + image.convert("RGBA").tobytes() for image in _images(source)
            ]
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]


@lru_cache(maxsize=2048)
def _file_digest(path: Path, size: int, changed: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def some_frames(footage: Footage, fps: float, wanted: int | None, **options: Any) -> Iterator[Image.Image]:
    """The first `wanted` frames at most, or else all of them. Too many are refused by the header where it tells."""
    too_long = StudioError(f"it is longer than {MAX_FRAMES:,} frames at {fps:g} a second; trim it, or give --frames")
    if wanted is None and frames_in(footage, fps) > MAX_FRAMES + 1:
        raise too_long
    for number, image in enumerate(islice(footage.frames(fps, **options), wanted)):
        if number == MAX_FRAMES:
            raise too_long
        yield image


def frames_in(footage: Footage, fps: float) -> float:
    """By its header, roughly."""
    return footage.seconds * fps if footage.seconds else (footage.count or 1) * fps / (footage.rate or fps)


def at_own_size(footage: Footage, fps: float, wanted: int | None) -> Tensor:
    """Bytes [T, H, W, C], with alpha only for a picture that uses it."""
    area, frames = footage.size[0] * footage.size[1], []
    too_large = StudioError(f"its frames hold over {MAX_EDITED_PIXELS // 10**6} million pixels; trim or shrink it")
    if area * min(wanted or MAX_FRAMES, frames_in(footage, fps)) > MAX_EDITED_PIXELS:
        raise too_large
    for image in some_frames(footage, fps, wanted, channels=4 if wanted == 1 else 3):
        frames.append(from_image(image))
        if area * len(frames) > MAX_EDITED_PIXELS:
            raise too_large
    pixels = torch.cat(frames)
    return pixels[..., :3] if (pixels[..., 3:] == 255).all() else pixels


def read_mask(source: Any, fps: float, frames: int, height: int, width: int) -> Tensor:
    """[T or 1, H, W], true where it is white, scaled to fit. A mask that moves holds its last frame."""
    masks = []
    with opened(source, "mask") as footage:
        for image in some_frames(footage, fps, frames, channels=4):
            grey, opaque = np.asarray(image.convert("L")), np.asarray(image.getchannel("A")) > 127
            if not opaque.all() and np.mean(opaque & (grey > 40) & (grey < 215)) > opaque.mean() / 2:
                raise StudioError("it is a picture with clear parts; a mask is white on what to redraw, else black")
            marked = Image.fromarray(opaque & (grey > 127)).convert("L")
            masks.append(from_image(marked.resize((width, height), Image.Resampling.BOX)) > 127)
        mask = torch.cat(masks)
        if not mask.any():
            raise StudioError("it has no white, which marks what to redraw")
    return mask if len(mask) == 1 else mask[torch.arange(frames).clamp(max=len(mask) - 1)]
