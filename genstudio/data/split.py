"""A held-out split that duplicates do not cross."""

from dataclasses import dataclass

import numpy as np

from genstudio.data.dataset import Dataset
from genstudio.data.nearest import distances

MAX_HELD_OUT = 256  # items; more would only make each save slower
SAME_PICTURE = 0.015  # between 16 px thumbnails: passes a resized or recompressed copy
MAX_COPIES = 8  # a picture with more look-alikes than this stays in training, with all of them


@dataclass(frozen=True)
class Split:
    """Rows of a dataset."""

    training: np.ndarray  # an item's rows are listed as often as it repeats
    held_out: np.ndarray


def split(dataset: Dataset, share: float, captioned_only: bool) -> Split:
    """The same pictures are held out for every kind of model."""
    held = np.zeros(len(dataset.items), bool)
    held[list(_held_out_items(dataset, min(MAX_HELD_OUT, int(share * len(dataset.items)))))] = True
    usable = np.array([bool(item.captions) or not captioned_only for item in dataset.items])
    if not (usable & ~held).any():
        held[:] = False
    repeats = np.array([item.repeats for item in dataset.items])
    repeats = repeats // np.gcd.reduce(repeats)
    rows = np.arange(len(dataset.pixels)).reshape(len(dataset.items), -1)
    return Split(rows.repeat(repeats * (usable & ~held), axis=0).flatten(), rows[usable & held].flatten())


def _held_out_items(dataset: Dataset, count: int) -> set[int]:
    """Some items at random with their copies, less any that still has a copy outside."""
    chosen = np.random.default_rng(0).permutation(len(dataset.items))[:count].tolist()
    copies = _copies(dataset, chosen)
    held = {each for item in chosen if len(copies[item]) <= MAX_COPIES for each in copies[item]}
    copies |= _copies(dataset, sorted(held - copies.keys()))
    while leaking := {item for item in held if not copies[item] <= held}:
        held -= leaking
    return held


def _copies(dataset: Dataset, items: list[int]) -> dict[int, set[int]]:
    """The items that look the same as each of `items`, itself among them. A long list is cut short."""
    found, views = {item: {item} for item in items}, dataset.how.views
    if not items:
        return found
    firsts = np.arange(len(dataset.items)) * views
    for numbers, distance in distances(dataset.pixels[firsts[items]], dataset.pixels, firsts, 16):
        near = distance < SAME_PICTURE
        for query in near.any(1).nonzero()[:, 0].tolist():
            if len(found[items[query]]) <= MAX_HELD_OUT * MAX_COPIES:
                found[items[query]].update((numbers[near[query].numpy()] // views).tolist())
    return found
