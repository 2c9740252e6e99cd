"""A user's frames as a model sees them, and what it draws put back into them at their own resolution."""

import torch
import torch.nn.functional as F
from torch import Tensor

from genstudio.models.pixels import LUMA, to_bytes, to_float, without_alpha

STRIP = 2**16  # pixels of a large frame that are worked on together, so that they stay in the processor's cache
STILL = 10  # root-mean-square bytes; a change of twice this is all motion


class Canvas:
    """The model sees the largest window of its own shape around the mask, squeezed if the mask needs more."""

    def __init__(self, pixels: Tensor, mask: Tensor, size: tuple[int, int], channels: int) -> None:
        """For bytes [T, H, W, C] and a mask [T or 1, H, W] of what may change."""
        self.pixels, self.mask = pixels, mask.expand(len(pixels), -1, -1)
        scale = min(own / side for own, side in zip(pixels.shape[1:3], size, strict=True))
        marked = mask.any(0)
        self.box = _around(marked.any(1), scale * size[0]), _around(marked.any(0), scale * size[1])
        self.channels = channels
        self.seen = torch.cat([_scaled(self._floats(frame[self.box]), size) for frame in pixels])
        # Any pixel that scaling mixed with a masked one counts as masked.
        touched = torch.cat([_scaled(frame[self.box][..., None].float(), size) > 0 for frame in mask])
        self.hidden = touched.expand(len(pixels), -1, -1, -1)

    def axes_with_mask(self, late: bool) -> tuple[int, ...]:
        """Those of [T, H, W, C] along which the mask lies in the first half, or if `late` in the second."""
        centre = (self.hidden.any(0)[..., 0].nonzero().float().mean(0) + 0.5) / torch.tensor(self.hidden.shape[1:3])
        return tuple(axis for axis in (1, 2) if (centre[axis - 1] > 0.55 if late else centre[axis - 1] < 0.45))

    def emptied(self) -> Tensor:
        """The model's view [T, H, W, C] with the masked part smoothed over, so that no code tells what was there."""
        return _fill(self.seen, ~self.hidden)

    def pasted(self, drawn: Tensor, stride: int) -> Tensor:
        """The frames with `drawn` inside the mask. What the tokenizer got wrong outside is carried a little way in."""
        made, known = to_float(drawn), ~self.hidden
        nearness = F.avg_pool2d(known.float().movedim(-1, 1), stride | 1, 1, stride // 2, count_include_pad=False)
        mended = made + _fill(self.seen - made, known) * (2 * nearness.movedim(1, -1)).clamp(max=1)
        return self._put(mended, keep_shading=False)

    def recoloured(self, drawn: Tensor) -> Tensor:
        """The frames with their own luma, and inside the mask the chroma of `drawn`."""
        return self._put(to_float(drawn), keep_shading=True)

    def _put(self, made: Tensor, keep_shading: bool) -> Tensor:
        result = self.pixels.clone()
        for frame, mask, new in zip(result, self.mask, made, strict=True):
            own, inside = frame[self.box], mask[self.box]
            new, rows = _scaled(new, own.shape[:2], "bicubic")[0], max(1, STRIP // own.shape[1])
            for strip, marked, colours in zip(own.split(rows), inside.split(rows), new.split(rows), strict=True):
                if marked.any():
                    colours = _with_chroma(to_float(strip), without_alpha(colours)) if keep_shading else colours
                    strip.copy_(to_bytes(_with_channels(colours, own.shape[-1])).where(marked[..., None], strip))
        return result

    def _floats(self, pixels: Tensor) -> Tensor:
        return _with_channels(to_float(pixels), self.channels)


def carried_on(first: Tensor, decoded: Tensor, stride: int) -> Tensor:
    """A decoded clip that begins with the frames `first`, and keeps the last one's own pixels where nothing moves.

    Otherwise a background would turn soft, and flicker, from the first frame that is drawn.
    """
    own, seen, result = first[-1].float(), decoded[len(first) - 1].float(), decoded.clone()
    result[: len(first)] = first
    for frame in result[len(first) :]:
        change = (frame - seen).square().mean(-1)[None]
        nearby = F.avg_pool2d(change, stride | 1, 1, stride // 2, count_include_pad=False)[0, ..., None].sqrt()
        frame.copy_(own.lerp(frame.float(), (nearby / STILL - 1).clamp(0, 1)).round())
    return result


def _with_channels(pixels: Tensor, channels: int) -> Tensor:
    return without_alpha(pixels) if channels == 3 else F.pad(pixels, (0, 4 - pixels.shape[-1]), value=1)


def _with_chroma(own: Tensor, new: Tensor) -> Tensor:
    """As much of the new chroma as fits at each pixel's own luma, which keeps white and black as they are."""
    own, new, weights = own.movedim(-1, 0).contiguous(), new.movedim(-1, 0).contiguous(), torch.tensor(LUMA)
    luma, chroma = torch.tensordot(weights, own[:3], 1), new - torch.tensordot(weights, new, 1)
    room = ((1 - luma) / chroma.amax(0).clamp_min(1e-6)).minimum((1 + luma) / (-chroma.amin(0)).clamp_min(1e-6))
    return torch.cat([luma.addcmul(room.clamp(0, 1), chroma), own[3:]]).movedim(0, -1)


def _around(marked: Tensor, least: float) -> slice:
    """A run of at least `least` places that holds all the marked ones."""
    places = marked.nonzero()[:, 0]
    first, last = int(places[0]), int(places[-1]) + 1
    length = min(len(marked), max(round(least), last - first))
    start = min(max(0, (first + last - length) // 2), len(marked) - length)
    return slice(start, start + length)


def _scaled(frame: Tensor, size: tuple[int, ...], mode: str = "bilinear") -> Tensor:
    """[H, W, C] to [1, *size, C]."""
    return F.interpolate(frame[None].movedim(-1, 1), tuple(size), mode=mode, antialias=True).movedim(1, -1)


def _fill(pixels: Tensor, known: Tensor) -> Tensor:
    """[T, H, W, C], with what is not `known` taken from ever coarser means of what is."""

    def level(values: Tensor, weights: Tensor) -> Tensor:
        values = values * weights
        if max(values.shape[2:]) == 1:
            return values
        sums, shares = (F.avg_pool2d(each, 2, ceil_mode=True) for each in (values, weights))
        coarse = level(sums / shares.clamp_min(1e-6), (shares > 0).float())
        filled = values + (1 - weights) * F.interpolate(coarse, values.shape[2:], mode="bilinear")
        for _ in range(4 * (min(values.shape[2:]) > 2)):  # which draws it to the known pixels right beside it
            filled = values + (1 - weights) * F.avg_pool2d(filled, 3, 1, 1, count_include_pad=False)
        return filled

    return level(pixels.movedim(-1, 1), known.movedim(-1, 1).float()).movedim(1, -1)
