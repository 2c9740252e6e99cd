"""Is a sample a copy of a training picture?

It is if it lies less than half as far from one training picture as from the nearest different one. The tokenizer's
blur must not pass for novelty, so the distance to that picture's reconstruction counts too. Distances are between
pixels, so a shifted or mirrored copy goes unnoticed.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from genstudio.data.nearest import distances, thumbnails
from genstudio.data.rows import Rows
from genstudio.data.split import SAME_PICTURE
from genstudio.models.tokenizer import Tokenizer

SIDE, SHORTLIST, RATIO = 32, 16, 0.5
FAR = 0.25  # stands for the next picture when there is none


@dataclass(frozen=True)
class Nearest:
    rows: np.ndarray  # [B]: each sample's nearest training row
    distance: Tensor  # [B]
    is_copy: Tensor  # [B]


def find_copies(samples: Tensor, table: Rows, training: np.ndarray, tokenizer: Tokenizer) -> Nearest:
    """For bytes [B, T, H, W, C], among the rows `training` of `table`."""
    best, rows = torch.empty(len(samples), 0), torch.empty(len(samples), 0, dtype=torch.long)
    for numbers, distance in distances(samples, table, training, SIDE):
        rows = torch.cat([rows, torch.from_numpy(numbers).expand(len(samples), -1)], 1)
        best, places = torch.cat([best, distance], 1).topk(min(SHORTLIST, rows.shape[1]), largest=False)
        rows = rows.gather(1, places)
    verdicts = []
    for sample, apart, shortlist in zip(thumbnails(samples, SIDE), best, rows.numpy(), strict=True):
        pictures = table[shortlist]
        redrawn = tokenizer.round_trip(pictures[:1])
        near = min(float(apart[0]), float((thumbnails(redrawn, SIDE)[0] - sample).norm()))
        small = thumbnails(pictures, 16)
        different = apart[(small - small[0]).norm(dim=1) >= SAME_PICTURE]
        verdicts.append(near < RATIO * min([FAR, *different[:1].tolist()]))
    return Nearest(rows[:, 0].numpy(), best[:, 0], torch.tensor(verdicts))
