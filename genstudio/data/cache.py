"""The cache of decoded frames: each file is decoded and resized once.

Each pair of a data folder and a preparation has one cache folder. Its files are named after their contents, so a
run that is reading them is not disturbed when another refreshes them.
"""

import hashlib
import math
import os
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import accumulate
from pathlib import Path
from typing import IO

import msgspec
import torch

from genstudio.data.items import Item
from genstudio.data.prepare import Preparation, Prepared, Unreadable, prepare
from genstudio.files.disk import replacing, write_whole
from genstudio.progress import tracked

COPY_BYTES = 2**22


class Index(msgspec.Struct):
    digest: str = ""  # of the pixels
    extents: dict[str, tuple[int, int, int]] = {}  # width, height and frames by key, in the order of the table
    failures: dict[str, str] = {}  # the reason, by key


def _read_index(folder: Path, frame_bytes: int) -> Index:
    try:
        index = msgspec.json.decode((folder / "index.json").read_bytes(), type=Index)
        frames = sum(extent[2] for extent in index.extents.values())
        if (folder / f"{index.digest}.pixels").stat().st_size == frame_bytes * frames:
            return index
    except (OSError, msgspec.DecodeError):
        pass  # a cache that is absent or damaged is simply built again
    return Index()


def refresh(folder: Path, keyed: dict[str, Item], how: Preparation) -> tuple[Index, dict[str, str]]:
    """Bring the cache up to date. Gives its index, and by key, why an item is not in it."""
    frame_bytes = how.views * math.prod(how.shape)
    old = _read_index(folder, frame_bytes)
    failures = {key: reason for key, reason in old.failures.items() if key in keyed}
    if [key for key in keyed if key not in failures] == list(old.extents):
        return old, failures
    old_start = dict(zip(old.extents, accumulate((each[2] for each in old.extents.values()), initial=0), strict=False))
    new, digest, target = Index(failures=dict(failures)), hashlib.sha256(), folder / "new.pixels"
    missing = [item for key, item in keyed.items() if key not in old_start and key not in failures]
    with (
        closing(_prepare_all(missing, how)) as fresh,
        replacing(target) as scratch,
        scratch.open("wb") as file,
        Path(folder / f"{old.digest}.pixels" if old.extents else os.devnull).open("rb") as old_file,
    ):

        def append(key: str, source: IO[bytes], extent: tuple[int, int, int]) -> None:
            new.extents[key] = extent
            for left in range(extent[2] * frame_bytes, 0, -COPY_BYTES):
                file.write(content := source.read(min(left, COPY_BYTES)))
                digest.update(content)

        for key in keyed:
            if key in old.failures:
                continue
            if key in old_start:
                old_file.seek(old_start[key] * frame_bytes)
                append(key, old_file, old.extents[key])
            elif isinstance(result := next(fresh), Prepared):
                with result.pixels:
                    append(key, result.pixels, result.extent)
            else:
                failures[key] = result.reason
                new.failures |= {key: result.reason} if result.lasting else {}
    # The same frames divided among the files in another way are other data.
    digest.update(b"".join(b"%d:%d," % (at, each[2]) for at, each in enumerate(new.extents.values()) if each[2] > 1))
    new.digest = digest.hexdigest()[:20]
    target.replace(folder / f"{new.digest}.pixels")
    write_whole(folder / "index.json", msgspec.json.encode(new))
    for path in (*folder.glob("*.pixels"), *folder.glob("*.codes")):
        if not path.name.startswith(new.digest):
            path.unlink()
    return new, failures


def _prepare_all(items: list[Item], how: Preparation) -> Generator[Prepared | Unreadable, None, None]:
    """In order, on several threads, and never far ahead of the reader."""
    workers, share = min(8, torch.get_num_threads()), 8
    with ThreadPoolExecutor(workers) as pool:
        for start in tracked(range(0, len(items), 2 * workers * share), "Reading files"):
            block = items[start : start + 2 * workers * share]
            size = -(-len(block) // (2 * workers))
            shares = [block[at : at + size] for at in range(0, len(block), size)]
            for results in pool.map(lambda some: [prepare(item, how) for item in some], shares):
                yield from results
