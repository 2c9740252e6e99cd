"""What training would make of a dataset: a summary, and a copy of exactly what it would see."""

import json
from collections import Counter
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np

from genstudio.data.dataset import Dataset, load_dataset
from genstudio.data.prepare import Preparation
from genstudio.data.scan import scan
from genstudio.errors import StudioError
from genstudio.files.disk import output_folder, replacing
from genstudio.files.saving import encode_frames
from genstudio.progress import tracked


def inspect(
    data: Path, how: Preparation, caption_column: str | None = None, export: Path | None = None, frames: int = 1
) -> dict[str, Any]:
    found = scan(data, export, caption_column)
    if found.caption_problem:
        raise StudioError(found.caption_problem)
    if export and not output_folder(export, "export"):
        raise StudioError(f"{export} already holds other files; choose a new folder")
    dataset = load_dataset(found, how, frames)
    if export:
        _export(dataset, export)
    sizes = sorted((extent[:2] for extent in dataset.extents), key=lambda size: size[0] * size[1])
    return {
        "pictures": len(dataset.items) - dataset.clips,
        "clips": dataset.clips,
        "clip_frames": sum(count for *_, count in dataset.extents if count > 1),
        "fps": how.fps,
        "sketches": sum(item.sketch is not None for item in dataset.items),
        "captioned": sum(bool(item.captions) for item in dataset.items),
        "distinct_captions": len(dataset.captions),
        "layouts": dict(Counter(item.layout for item in dataset.items).most_common()),
        "sizes": {"smallest": sizes[0], "median": sizes[median_low(range(len(sizes)))], "largest": sizes[-1]},
        "training_size": [how.width, how.height],
        "enlarged": sum(width < how.width or height < how.height for width, height in sizes),
        "examples": [
            {"source": item.source, "captions": item.captions[:3]}
            for item in dataset.items[:: len(sizes) // 3 or 1][:3]
        ],
        "skipped": [{"source": source, "reason": reason} for source, reason in dataset.skipped.items()],
    }


def describe(summary: dict[str, Any]) -> list[str]:
    """The summary as lines for a person."""
    sizes = ", ".join(f"{name} {width}×{height}" for name, (width, height) in summary["sizes"].items())
    width, height = summary["training_size"]
    return [
        f"Pictures: {summary['pictures']:,}",
        *[f"Clips: {summary['clips']:,}, with {summary['clip_frames']:,} frames at {summary['fps']:g} a second"]
        * bool(summary["clips"]),
        *[f"With paired sketches: {summary['sketches']:,}"] * bool(summary["sketches"]),
        f"With captions: {summary['captioned']:,} ({summary['distinct_captions']:,} distinct captions)",
        "Layout: " + ", ".join(f"{name} ({count:,})" for name, count in summary["layouts"].items()),
        f"Sizes: {sizes}; {summary['enlarged']:,} are smaller than {width}×{height}",
        *(
            f"  {each['source']}: {' | '.join(each['captions'])[:100] or '(no caption)'}"
            for each in summary["examples"]
        ),
        f"Skipped: {len(summary['skipped']):,}",
        *(f"  {each['source']}: {each['reason']}" for each in summary["skipped"]),
    ]


def _export(dataset: Dataset, folder: Path) -> None:
    """Files are numbered, so no name from the data ever becomes a path. A clip is an animated PNG."""
    for earlier in folder.glob("[0-9]" * 7 + ".png"):
        earlier.unlink()
    with replacing(folder / "metadata.jsonl") as scratch, scratch.open("w") as metadata:
        views, rows = dataset.how.views, dataset.pixels
        wanted = [(item, view) for item in range(len(dataset.items)) for view in range(views)]
        for number, (place, view) in enumerate(tracked(wanted, "Exporting")):
            item, name, count = dataset.items[place], f"{number:07d}.png", dataset.extents[place][2]
            frames = rows.read(np.array([dataset.first_rows[place] + view]), np.arange(count)[None])[0]
            (folder / name).write_bytes(encode_frames(frames.numpy(), "png", dataset.how.fps))
            metadata.write(json.dumps({"file_name": name, "source": item.source, "captions": item.captions}) + "\n")
