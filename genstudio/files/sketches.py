"""Sketch files as a generator reads them: line drawings as ink, and label maps as a colour for each label."""

from typing import Literal

import numpy as np
from PIL import Image

from genstudio.files.pictures import Fit, fit_picture

SketchKind = Literal["lines", "labels"]

CHANNELS: dict[SketchKind, int] = {"lines": 1, "labels": 3}
FAINTEST = 0.12  # of a pixel's area: a line that covers this much survives the scaling down


def sketch_pixels(image: Image.Image, kind: SketchKind, height: int, width: int, fit: Fit = "crop") -> np.ndarray:
    """An RGB picture as bytes [H, W, C]."""
    if kind == "labels":
        # Maps often number their labels 0, 1, 2, which all look black, so each colour is swapped for a far-off one.
        colours = np.asarray(fit_picture(image, height, width, fit, Image.Resampling.NEAREST), np.uint32)
        mixed = (colours @ np.array([1 << 16, 1 << 8, 1], np.uint32) + 1) * np.uint32(2654435761)
        mixed = (mixed ^ mixed >> 15) * np.uint32(2246822519)
        return np.stack([mixed >> shift for shift in (24, 16, 8)], -1).astype(np.uint8)
    grey = np.asarray(image.convert("L"), np.int16)
    contrast = np.abs(grey - int(np.median(grey[:: len(grey) // 256 + 1])))  # from the paper, be it white or black
    paper = Image.fromarray(contrast <= max(24, contrast.max() // 3)).convert("L")
    covered = 1 - np.asarray(fit_picture(paper, height, width, fit, Image.Resampling.BOX)) / 255
    return 255 * (covered[..., None] >= FAINTEST).astype(np.uint8)
