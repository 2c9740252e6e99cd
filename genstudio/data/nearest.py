"""Find pictures that look alike, by the root-mean-square difference of their pixels on a scale of 0 to 1."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from genstudio.data.rows import Rows


def thumbnails(pixels: Tensor, side: int) -> Tensor:
    """Bytes [B, T, H, W, C] as vectors whose Euclidean distance is that difference, at `side` pixels a side."""
    frames = pixels.flatten(0, 1).permute(0, 3, 1, 2)
    if frames.shape[2:] != (side, side):
        frames = F.interpolate(frames, side, mode="bilinear", antialias=True)
    vectors = frames.reshape(len(pixels), -1).float()
    return (vectors - 127.5) / (255 * vectors.shape[1] ** 0.5)


def distances(pixels: Tensor, table: Rows, rows: np.ndarray | None, side: int) -> Iterator[tuple[np.ndarray, Tensor]]:
    """For each chunk of `rows`, their numbers and their distances [len(pixels), chunk] from `pixels`."""
    queries = thumbnails(pixels, side)
    for numbers, chunk in table.chunks(rows):
        yield numbers, torch.cdist(queries, thumbnails(chunk, side))
