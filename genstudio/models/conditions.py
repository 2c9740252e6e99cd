"""What a generator is given beside text: codes to keep, and a sketch. Every slot sees them whole, wherever they lie.

Forcing the kept codes is blind to those below and to the right, and leaves seams. So a small network surveys each
frame of them ahead of drawing, and each slot's input gets what it found at that place.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from genstudio.models.convnet import ConvNet
from genstudio.models.pixels import to_float, without_alpha

FREE = -1  # in place of a kept code: draw this one
USUAL_EDGE = 0.25  # of the full range, across two pixels


class Given(NamedTuple):
    kept: Tensor  # [B, T, h, w, P]
    sketch: Tensor | None = None  # bytes [B, T, H, W, C], a frame for each frame of codes
    sketched: Tensor | None = None  # [B, T]: the frames of `sketch` that count


class Survey(nn.Module):
    def __init__(self, code_width: int, stride: int, sketch_channels: int, width: int) -> None:
        super().__init__()
        self.stride, self.sketch_width = stride, stride**2 * sketch_channels + bool(sketch_channels)
        self.near = ConvNet(code_width + self.sketch_width, width, 2, width)
        self.far = nn.Linear(width, width, bias=False)

    def forward(self, described: Tensor, has_codes: Tensor, given: Given) -> Tensor:
        """[B, T, h, w, width], for the descriptions of the kept codes. It is zero in a frame that is given nothing."""
        sketch, present = described.new_zeros(*described.shape[:-1], self.sketch_width), has_codes
        if given.sketch is not None and given.sketched is not None:
            patches = rearrange(given.sketch, "b t (h i) (w j) c -> b t h w (i j c)", i=self.stride, j=self.stride)
            sketch = F.pad(patches / 255, (0, 1), value=1) * given.sketched[..., None, None, None]
            present = present | given.sketched
        found = self.near(torch.cat([described, sketch], -1))
        return (found + self.far(F.silu(found).mean((2, 3), keepdim=True))) * present[..., None, None, None]


def edges(pixels: Tensor, threshold: Tensor | float = USUAL_EDGE) -> Tensor:
    """The line drawing of bytes [..., H, W, C], as bytes [..., H, W, 1] that are 255 where there is ink."""
    colours = without_alpha(to_float(pixels)) / 2
    across, down = torch.zeros_like(colours), torch.zeros_like(colours)
    across[..., 1:-1, :] = colours[..., 2:, :] - colours[..., :-2, :]
    down[..., 1:-1, :, :] = colours[..., 2:, :, :] - colours[..., :-2, :, :]
    return 255 * (across.hypot(down).amax(-1, keepdim=True) > threshold).to(torch.uint8)


def blots(noise: Tensor, rows: int, columns: int) -> Tensor:
    """Coarse noise [B, y, x] as a smooth field [B, rows, columns] whose values are spread evenly over 0..1."""
    smooth = F.interpolate(noise[:, None], (rows, columns), mode="bicubic").flatten(1)
    return (smooth.argsort(stable=True).argsort() / (rows * columns)).view(-1, rows, columns)
