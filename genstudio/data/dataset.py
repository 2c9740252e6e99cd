"""A scanned dataset with its two caches: pictures are decoded and resized once, and codes are computed once.

Each pair of a data folder and a preparation has one cache folder. Its files are named after their contents, so a
run that is reading them is not disturbed when another refreshes them.
"""

import hashlib
import math
import os
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
import torch
from filelock import FileLock

from genstudio.data.items import Item, Scan
from genstudio.data.prepare import Preparation, Prepared, Unreadable, prepare
from genstudio.data.rows import Rows
from genstudio.files.disk import cache_folder, replacing, writable_folder, write_whole
from genstudio.models.tokenizer import Tokenizer
from genstudio.progress import tracked

CACHE_VERSION = 1
ENCODE_PIXELS = 2**18  # at a time


class _Index(msgspec.Struct):
    digest: str = ""  # of the pixels
    sizes: dict[str, tuple[int, int]] = {}  # by key, in the order of the rows
    failures: dict[str, str] = {}  # the reason, by key


def _digest(text: object) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:20]


@dataclass
class Dataset:
    """Row r is a view of `items[r // how.views]`."""

    scan: Scan
    how: Preparation
    items: list[Item]
    sizes: list[tuple[int, int]]  # each item's own width and height
    skipped: dict[str, str]
    pixels: Rows  # bytes, [T, H, W, C] each
    digest: str  # of the pixels
    folder: Path

    def item(self, row: int) -> Item:
        return self.items[row // self.how.views]

    @cached_property
    def captions(self) -> list[str]:
        """Every distinct caption."""
        return list(dict.fromkeys(caption for item in self.items for caption in item.captions))

    def identity(self, with_captions: bool) -> dict[str, object]:
        """What a resumed run must find unchanged. Moving or touching files changes none of it."""
        captions = _digest([(with_captions and item.captions, item.repeats) for item in self.items])
        return {"count": len(self.items), "pictures": self.digest, "captions": captions}

    def codes(self, tokenizer: Tokenizer) -> Rows:
        """The codes [T, h, w, P] of every row, under this tokenizer and no other."""
        path = self.folder / f"{self.digest}-{tokenizer.hash}.codes"
        frames, height, width, _ = self.how.shape
        shape = frames, height // tokenizer.stride, width // tokenizer.stride, tokenizer.config.parts
        with FileLock(self.folder / "lock"):
            if not path.is_file() or path.stat().st_size != 4 * len(self.pixels) * math.prod(shape):
                size = max(1, ENCODE_PIXELS // (frames * height * width))
                with replacing(path) as scratch, scratch.open("wb") as file:
                    for start in tracked(range(0, len(self.pixels), size), "Encoding pictures"):
                        codes = tokenizer.encode(self.pixels[np.arange(start, min(start + size, len(self.pixels)))])
                        file.write(codes.to("cpu", torch.int32).numpy().tobytes())
            return Rows(path, shape, np.int32)


def load_dataset(scan: Scan, how: Preparation) -> Dataset:
    """Decode what the cache lacks, and leave out what cannot be read."""
    folder = writable_folder(cache_folder() / "data" / _digest((CACHE_VERSION, str(scan.root.resolve()), how)))
    keyed = {_digest((item.source, item.stamp)): item for item in scan.items}
    with FileLock(folder / "lock"):
        index, failures = _refresh(folder, keyed, how)
        skipped = scan.skipped | {keyed[key].source: reason for key, reason in failures.items()}
        if not index.sizes:
            raise scan.nothing_readable(skipped)
        pixels = Rows(folder / f"{index.digest}.pixels", how.shape, np.uint8)
    items = [keyed[key] for key in index.sizes]
    return Dataset(scan, how, items, list(index.sizes.values()), skipped, pixels, index.digest, folder)


def _read_index(folder: Path, item_bytes: int) -> _Index:
    try:
        index = msgspec.json.decode((folder / "index.json").read_bytes(), type=_Index)
        if (folder / f"{index.digest}.pixels").stat().st_size == item_bytes * len(index.sizes):
            return index
    except (OSError, msgspec.DecodeError):
        pass  # a cache that is absent or damaged is simply built again
    return _Index()


def _refresh(folder: Path, keyed: dict[str, Item], how: Preparation) -> tuple[_Index, dict[str, str]]:
    """Bring the cache up to date. Gives its index, and by key, why an item is not in it."""
    item_bytes = how.views * math.prod(how.shape)
    old = _read_index(folder, item_bytes)
    failures = {key: reason for key, reason in old.failures.items() if key in keyed}
    if [key for key in keyed if key not in failures] == list(old.sizes):
        return old, failures
    old_place = {key: place for place, key in enumerate(old.sizes)}
    new, digest, target = _Index(failures=dict(failures)), hashlib.sha256(), folder / "new.pixels"
    missing = [item for key, item in keyed.items() if key not in old_place and key not in failures]
    with (
        closing(_prepare_all(missing, how)) as fresh,
        replacing(target) as scratch,
        scratch.open("wb") as file,
        Path(folder / f"{old.digest}.pixels" if old.sizes else os.devnull).open("rb") as old_file,
    ):
        for key in keyed:
            if key in old.failures:
                continue
            if key in old_place:
                old_file.seek(old_place[key] * item_bytes)
            result = Prepared(old_file.read(item_bytes), old.sizes[key]) if key in old_place else next(fresh)
            if isinstance(result, Prepared):
                file.write(result.pixels)
                digest.update(result.pixels)
                new.sizes[key] = result.size
            else:
                failures[key] = result.reason
                new.failures |= {key: result.reason} if result.lasting else {}
    new.digest = digest.hexdigest()[:20]
    target.replace(folder / f"{new.digest}.pixels")
    write_whole(folder / "index.json", msgspec.json.encode(new))
    for path in (*folder.glob("*.pixels"), *folder.glob("*.codes")):
        if not path.name.startswith(new.digest):
            path.unlink()
    return new, failures


def _prepare_all(items: list[Item], how: Preparation) -> Generator[Prepared | Unreadable, None, None]:
    """In order, on several threads, and never far ahead of the reader."""
    workers, share = min(8, torch.get_num_threads()), 16
    with ThreadPoolExecutor(workers) as pool:
        for start in tracked(range(0, len(items), 2 * workers * share), "Reading pictures"):
            block = items[start : start + 2 * workers * share]
            size = -(-len(block) // (2 * workers))
            shares = [block[at : at + size] for at in range(0, len(block), size)]
            for results in pool.map(lambda some: [prepare(item, how) for item in some], shares):
                yield from results
