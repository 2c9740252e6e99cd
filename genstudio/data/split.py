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
    rows = np.arange(len(dataset.pixels))
    return Split(rows.repeat((repeats * (usable & ~held))[dataset.owners]), rows[(usable & held)[dataset.owners]])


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
    """The items that begin as each of `items` does, itself among them. A long list is cut short."""
    found = {item: {item} for item in items}
    if not items:
        return found
    firsts, stills = dataset.first_rows, dataset.pixels.stills()
    for numbers, distance in distances(stills[firsts[items]], stills, firsts, 16):
        near = distance < SAME_PICTURE
        for query in near.any(1).nonzero()[:, 0].tolist():
            if len(found[items[query]]) <= MAX_HELD_OUT * MAX_COPIES:
                found[items[query]].update(dataset.owners[numbers[near[query].numpy()]].tolist())
    return found
