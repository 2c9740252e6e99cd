"""Sketches that are paired with pictures or clips by name."""

import posixpath

from genstudio.data.items import Item, Scan
from genstudio.files.sketches import SketchKind

MARKS: dict[str, SketchKind] = {"sketch": "lines", "sketches": "lines", "label": "labels", "labels": "labels"}
HOMES = ("", "images", "pictures", "photos", "videos", "clips")  # beside a folder of sketches, of what they show


def pair_sketches(scan: Scan) -> None:
    """`x.sketch.png` or `sketches/x.png` is the line drawing of `x.jpg`, and likewise `labels` its label map."""
    if not any(mark in item.source.casefold() for item in scan.items for mark in ("sketch", "label")):
        return
    stems = {_stem(item): item for item in scan.items}
    paired = set()
    for item in scan.items:
        for kind, stem in _partners(_stem(item)):
            if (partner := stems.get(stem)) and partner.sketch is None:
                partner.sketch = item
                scan.sketch_kinds.add(kind)
                paired.add(id(item))
                break
    scan.items = [item for item in scan.items if id(item) not in paired]


def _stem(item: Item) -> str:
    return (item.source if item.frames else posixpath.splitext(item.source)[0]).casefold()


def _partners(stem: str) -> list[tuple[SketchKind, str]]:
    base, _, mark = stem.rpartition(".")
    found = [(MARKS[mark], base)] if mark in MARKS else []
    parts = stem.split("/")
    for place, part in enumerate(parts[:-1]):
        if part in MARKS:
            found += [(MARKS[part], posixpath.join(*parts[:place], home, *parts[place + 1 :])) for home in HOMES]
    return found
