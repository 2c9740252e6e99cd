"""Augmentations. All but `worn` move or swap pixels without resampling them, so that edges stay sharp."""

import torch
import torch.nn.functional as F
from torch import Tensor

from genstudio.training.batches import Draw


def flip_and_shift(pixels: Tensor, draw: Draw, flip: bool, shift: float) -> Tensor:
    """For [B, T, H, W, C]. What a shift uncovers repeats the edge."""
    chance = draw.uniform("geometry", 3)
    rows, columns = (
        (torch.arange(side) + ((2 * chance[:, axis, None] - 1) * shift * side).round().long()).clamp(0, side - 1)
        for axis, side in enumerate(pixels.shape[2:4])
    )
    if flip:
        columns = columns.where(chance[:, 2:] < 0.5, columns.flip(1))
    return torch.stack(
        [clip.index_select(1, y).index_select(2, x) for clip, y, x in zip(pixels, rows, columns, strict=True)]
    )


def recolour(pixels: Tensor, draw: Draw, share: float) -> Tensor:
    """Shuffle red, green and blue in `share` of the batch."""
    chance = draw.uniform("colour", 4)
    for index in (chance[:, 3] < share).nonzero()[:, 0].tolist():
        pixels[index, ..., :3] = pixels[index][..., chance[index, :3].argsort()]
    return pixels


def worn(pixels: Tensor, draw: Draw, share: float) -> Tensor:
    """Blur and speckle `share` of a batch of floats."""
    picked, blur, noise = draw.uniform("wear", 3).unbind(1)
    some, tile = pixels[picked < share], draw.uniform("speckles", 1, 16, 16, 3)[picked < share] - 0.5
    soft = F.avg_pool2d(some.flatten(0, 1).movedim(-1, 1), 3, 1, 1, count_include_pad=False).movedim(1, -1)
    blur, noise = (each[picked < share].view(-1, 1, 1, 1, 1) for each in (blur, noise))
    speckles = tile[:, :, torch.arange(some.shape[2]) % 16][:, :, :, torch.arange(some.shape[3]) % 16]
    pixels[picked < share] = (some.lerp(soft.view_as(some), blur) + 0.15 * noise * speckles).clamp(-1, 1)
    return pixels


def splice(pixels: Tensor, donors: Tensor, chance: Tensor) -> Tensor:
    """Each picture with one side of a slanted cut taken from its donor, as a draw that lost its way has."""
    y, x = torch.meshgrid(*(torch.linspace(-1, 1, side) for side in pixels.shape[2:4]), indexing="ij")
    angle, offset = 2 * torch.pi * chance[:, 0, None, None], 0.5 * chance[:, 1, None, None]
    return donors.where((y * angle.sin() + x * angle.cos() > offset)[:, None, :, :, None], pixels)
