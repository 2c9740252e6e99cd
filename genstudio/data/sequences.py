"""Folders of numbered pictures that are the frames of one clip."""

import posixpath
from collections import defaultdict
from hashlib import sha256

import numpy as np

from genstudio.data.items import Item, Scan
from genstudio.errors import StudioError
from genstudio.files.footage import in_frame_order

ALIKE = 0.12  # root-mean-square difference of 16 px thumbnails, on a scale of 0 to 1


def find_sequences(items: list[Item]) -> dict[str, Item]:
    """By folder, the clip that its pictures would make. The folder of the data itself is never one."""
    by_folder: dict[str, dict[str, Item]] = defaultdict(dict)
    for item in items:
        if item.container is None and "/" in item.source:
            folder, name = posixpath.split(item.source)
            by_folder[folder][name] = item
    sequences = {}
    for folder, inside in by_folder.items():
        if not any(item.is_video or item.captions for item in inside.values()) and (
            names := in_frame_order(list(inside))
        ):
            frames = tuple(inside[name] for name in names)
            stamp = sha256(ascii([(item.source, item.stamp) for item in frames]).encode()).hexdigest()
            sequences[folder] = Item(folder, stamp, frames[0].open, frames=frames)
    return sequences


def replaced(items: list[Item], sequences: list[Item]) -> list[Item]:
    """`items`, with each of `sequences` in the place of its frames."""
    whole = {id(frame): sequence for sequence in sequences for frame in sequence.frames}
    return list({id(each): each for each in (whole.get(id(item), item) for item in items)}.values())


def with_sequences(scan: Scan) -> list[Item]:
    """The items for a model of clips. A folder with no caption of its own is a clip if its pictures follow on."""
    scan.items_as_clips = scan.items_as_clips or replaced(scan.items, list(filter(follows_on, scan.sequences)))
    return scan.items_as_clips


def follows_on(sequence: Item) -> bool:
    """A class folder is numbered too, but its neighbours are no more alike than any two of its pictures."""
    places = sorted({round(share * (len(sequence.frames) - 2)) for share in np.linspace(0, 1, 6)})
    try:
        before, after = (np.stack([_thumbnail(sequence.frames[at + step]) for at in places]) for step in (0, 1))
    except (StudioError, OSError):
        return False
    near, far = (np.median(((after - each) ** 2).mean(1) ** 0.5) for each in (before, np.roll(before, 3, 0)))
    return bool(near < ALIKE if len(sequence.frames) < 24 else near <= 0.6 * far + 0.01)


def _thumbnail(item: Item) -> np.ndarray:
    with item.footage() as footage:
        return np.asarray(next(footage.frames(1, at_least=16)).resize((16, 16))).flatten() / 255
