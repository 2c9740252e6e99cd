"""The regions of a dataset's pictures, as a critic is given them."""

import hashlib
from collections.abc import Sequence

import msgspec
import torch
from filelock import FileLock
from torch import Tensor

from genstudio.data.dataset import Dataset
from genstudio.files.disk import write_whole
from genstudio.models.critic_config import CriticSpec
from genstudio.models.detector import Detector, Region
from genstudio.models.vocabulary import Vocabulary
from genstudio.progress import tracked

TAG_PIECES = 3


def regions_in(dataset: Dataset, detector: str | None, device: torch.device) -> list[tuple[Region, ...]]:
    """For each item, those that the data lists, or else what the detector finds in its first frame. That is cached."""
    if detector is None:
        return [item.regions for item in dataset.items]
    path = dataset.folder / f"{hashlib.sha256(detector.encode()).hexdigest()[:12]}.regions"
    keyed = {f"{item.source!a}:{item.stamp}": item for item in dataset.items}
    with FileLock(dataset.folder / "lock"):
        found = msgspec.json.decode(path.read_bytes(), type=dict[str, tuple[Region, ...]]) if path.is_file() else {}
        if missing := [key for key, item in keyed.items() if not item.regions and key not in found]:
            detect = Detector(detector, device)
            try:
                for key in tracked(missing, "Finding regions"):
                    with keyed[key].footage() as footage:
                        found[key] = detect(next(footage.frames(1)))
            finally:
                write_whole(path, msgspec.json.encode(found))
    return [item.regions or found[key] for key, item in keyed.items()]


def boxes_and_tags(
    regions: Sequence[Sequence[Region]], sizes: Sequence[Sequence[int]], spec: CriticSpec, vocabulary: Vocabulary
) -> tuple[Tensor, Tensor]:
    """Those of a `View`, for pictures of these widths and heights. The first region is the whole picture."""
    most, (height, width) = spec.model.regions if spec.model.input == "regions" else 0, spec.size
    boxes, tags = torch.zeros(len(sizes), most, 4), torch.zeros(len(sizes), most, TAG_PIECES, dtype=torch.long)
    for row, (some, (across, down, *_)) in enumerate(zip(regions, sizes, strict=True) if most else ()):
        scale = (min if spec.fit == "pad" else max)(width / across, height / down)
        placed = [((0.0, 0.0, 1.0, 1.0), "")]
        for (left, top, wide, tall), tag in some:
            x, y = (
                [min(1, max(0, 0.5 + (edge - own / 2) * scale / side)) for edge in edges]
                for edges, own, side in (((left, left + wide), across, width), ((top, top + tall), down, height))
            )
            if x[0] < x[1] and y[0] < y[1]:
                placed.append(((x[0], y[0], x[1], y[1]), tag))
        boxes[row, : len(placed)] = torch.tensor([box for box, _ in placed[:most]])
        tags[row, : len(placed)] = vocabulary.encode([tag for _, tag in placed[:most]], TAG_PIECES)[:, 1:]
    return boxes, tags
