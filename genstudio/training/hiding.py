"""What each training example is given beside its text: random codes to keep, and sketches."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from genstudio.data.dataset import Dataset
from genstudio.models.conditions import FREE, USUAL_EDGE, blots, edges
from genstudio.training.batches import Draw


def random_kept(codes: Tensor, draw: Draw, share: float) -> Tensor:
    """`codes` [B, T, h, w, P] with FREE for what is to be drawn, which is everything in all but `share` of the batch.

    The rest are given masks such as people make: a box, all but a box, one side, blots, or the colours alone.
    """
    _, _, rows, columns, parts = codes.shape
    given, kind, top, left, tall, wide, amount, colours = draw.uniform("kept", 8)[:, :, None, None].unbind(1)
    y, x = torch.meshgrid(*((torch.arange(side) + 0.5) / side for side in (rows, columns)), indexing="ij")
    box = ((y - top).abs() < 0.12 + 0.35 * tall) & ((x - left).abs() < 0.12 + 0.35 * wide)
    angle = (4 * top).floor() * torch.pi / 2
    side = (y - 0.5) * angle.sin() + (x - 0.5) * angle.cos() > 0.6 * (amount - 0.5)
    redrawn = box.where(kind < 0.35, (~box).where(kind < 0.45, side.where(kind < 0.7, False)))
    redrawn |= (kind >= 0.7) & (blots(draw.uniform("blots", 5, 5), rows, columns) < 0.2 + 0.75 * amount)
    free = redrawn[..., None].repeat(1, 1, 1, parts)
    if parts > 1:
        recoloured = (colours < 0.25)[..., None]
        everywhere = (colours < 0.2)[..., None]
        free = ((free | everywhere) & (torch.arange(parts) == parts - 1)).where(recoloured, free)
    return codes.masked_fill((free | (given >= share)[..., None])[:, None], FREE)


def random_sketches(dataset: Dataset, draw: Draw, share: float, frames: Tensor) -> tuple[Tensor, Tensor]:
    """Sketches [B, T, H, W, C] of the pixel frames numbered in `frames`, and which of them count: [B, T].

    An item with no paired sketch gets its edges, stronger or fainter and thicker or thinner, as hands differ.
    """
    given, threshold, thick, first_only = draw.uniform("sketch", 4).unbind(1)
    paired = torch.tensor([dataset.item(row).sketch is not None for row in draw.rows.tolist()])
    paired &= dataset.how.sketch is not None
    counts = (given < share) & (paired | (dataset.how.sketch != "labels"))
    _, height, width, channels = dataset.sketches.shape
    sketches = torch.zeros(len(counts), len(frames), height, width, channels or 1, dtype=torch.uint8)
    for place in counts.nonzero()[:, 0].tolist():
        clip = (dataset.sketches if paired[place] else dataset.pixels)[np.array([draw.rows[place]])][0]
        clip = clip[frames.clamp(max=len(clip) - 1)]
        if not paired[place]:
            clip = edges(clip, USUAL_EDGE * (0.5 + 1.3 * threshold[place]))
            if thick[place] < 0.25:
                clip = F.max_pool2d(clip.movedim(-1, 1).float(), 3, 1, 1).movedim(1, -1)
        sketches[place] = clip
    drawn = sketches.flatten(2).any(2).bool()  # a paired sketch may have fewer frames than its clip
    return sketches, drawn & ((frames == 0) | (first_only[:, None] > 0.3))
