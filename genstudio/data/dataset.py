"""A scanned dataset as rows to train on, with their cached pixels and codes."""

import hashlib
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock

from genstudio.data.cache import refresh
from genstudio.data.items import Item, Scan
from genstudio.data.prepare import Preparation
from genstudio.data.rows import Rows
from genstudio.data.sequences import with_sequences
from genstudio.files.disk import cache_folder, replacing, writable_folder
from genstudio.models.tokenizer import Tokenizer
from genstudio.progress import tracked

CACHE_VERSION = 2
ENCODE_PIXELS = 2**18  # at a time
STILLS_OF_A_CLIP = 16  # for a model of pictures, so that one long clip does not drown them


def _digest(text: object) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:20]


@dataclass
class Dataset:
    """A row is one view of a picture, or of a window of a clip. An item's rows are next to each other."""

    scan: Scan
    how: Preparation
    items: list[Item]
    extents: list[tuple[int, int, int]]  # each item's own width and height, and its frames
    skipped: dict[str, str]
    owners: np.ndarray  # the item of each row
    times: np.ndarray  # the frame of its item at which each row begins
    pixels: Rows  # bytes, [T, H, W, C] each
    sketches: Rows  # the same, with no channels unless `how.sketch` is set
    digest: str  # of the pixels
    folder: Path

    def item(self, row: int) -> Item:
        return self.items[self.owners[row]]

    @cached_property
    def first_rows(self) -> np.ndarray:
        """Of each item."""
        return np.searchsorted(self.owners, np.arange(len(self.items)))

    @cached_property
    def captions(self) -> list[str]:
        """Every distinct caption."""
        return list(dict.fromkeys(caption for item in self.items for caption in item.captions))

    @property
    def clips(self) -> int:
        return sum(frames > 1 for *_, frames in self.extents)

    def clips_among(self, rows: np.ndarray) -> np.ndarray:
        """Those of `rows` that have several frames, or all if none has."""
        moving = rows[self.pixels.lengths[rows] > 1]
        return moving if len(moving) else rows

    def identity(self, with_captions: bool) -> dict[str, object]:
        """What a resumed run must find unchanged. Moving or touching files changes none of it."""
        captions = _digest([(with_captions and item.captions, item.repeats) for item in self.items])
        return {"count": len(self.items), "pictures": self.digest, "captions": captions}

    def codes(self, tokenizer: Tokenizer) -> Rows:
        """The codes [T, h, w, P] of every row, under this tokenizer and no other."""
        pixels, (frames, height, width, _) = self.pixels, self.pixels.shape
        shape = tokenizer.code_frames(frames), height // tokenizer.stride, width // tokenizer.stride
        if tokenizer.config.time_stride == 1 and frames > 1:  # windows overlap, and share their frames' codes
            every = np.arange(len(pixels.table))
            source, name = Rows(pixels.mapped, pixels.table, every, np.ones_like(every), 1), "frames"
            starts, lengths, step, total = pixels.starts, pixels.lengths, pixels.step, len(every)
        else:
            source, name, lengths = pixels, str(frames), tokenizer.code_frames(pixels.lengths)
            starts, step, total = lengths.cumsum() - lengths, 1, int(lengths.sum())
        path = self.folder / f"{self.digest}-{tokenizer.hash}-{name}.codes"
        with FileLock(self.folder / "lock"):
            if not path.is_file() or path.stat().st_size != 4 * total * math.prod(shape[1:]) * tokenizer.config.parts:
                _encode(source, tokenizer, path)
            return Rows.open(path, (*shape, tokenizer.config.parts), np.int32, starts, lengths, step)


def _encode(pixels: Rows, tokenizer: Tokenizer, path: Path) -> None:
    size = max(1, ENCODE_PIXELS // math.prod(pixels.shape[:3]))
    with replacing(path) as scratch, scratch.open("wb") as file:
        for start in tracked(range(0, len(pixels), size), "Encoding"):
            rows = np.arange(start, min(start + size, len(pixels)))
            codes = tokenizer.encode(pixels[rows]).to("cpu", torch.int32).numpy()
            file.write(codes[np.arange(codes.shape[1]) < tokenizer.code_frames(pixels.lengths[rows])[:, None]].data)


def window_starts(length: int, frames: int) -> list[int]:
    """Where the rows of a clip begin. Windows overlap by half, and the last one ends with the clip."""
    if length <= frames:
        return [0]
    if frames == 1:
        return np.linspace(0, length - 1, min(length, STILLS_OF_A_CLIP)).round().astype(int).tolist()
    return [*range(0, length - frames, frames // 2), length - frames]


def load_dataset(scan: Scan, how: Preparation, frames: int = 1) -> Dataset:
    """Rows of up to `frames` frames. It decodes what the cache lacks, and leaves out what cannot be read."""
    found = with_sequences(scan) if frames > 1 else scan.items
    name = _digest((CACHE_VERSION, str(scan.root.resolve()), how, len(found) < len(scan.items)))
    folder = writable_folder(cache_folder() / "data" / name)
    keyed = {
        _digest((item.source, item.stamp, how.sketch and item.sketch and item.sketch.stamp)): item for item in found
    }
    with FileLock(folder / "lock"):
        index, failures = refresh(folder, keyed, how)
        skipped = scan.skipped | {keyed[key].source: reason for key, reason in failures.items()}
        if not index.extents:
            raise scan.nothing_readable(skipped)
        extents = list(index.extents.values())
        counts = np.array([count for *_, count in extents])
        windows = [
            (item, start) for item, count in enumerate(counts.tolist()) for start in window_starts(count, frames)
        ]
        owners, times = np.array(windows).repeat(how.views, axis=0).T
        starts = ((counts.cumsum() - counts)[owners] + times) * how.views + np.arange(len(owners)) % how.views
        lengths = np.minimum(frames, counts[owners])
        table = Rows.open(folder / f"{index.digest}.pixels", (frames, *how.shape), np.uint8, starts, lengths, how.views)
    items, own, paired = [keyed[key] for key in index.extents], slice(how.channels), slice(how.channels, None)
    return Dataset(
        *(scan, how, items, extents, skipped, owners, times),
        *(table.channels(own), table.channels(paired), index.digest, folder),
    )
