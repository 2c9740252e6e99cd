"""Pixels as networks take them: floats in -1..1, [B, T, H, W, C]. Everywhere else they are bytes."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

LUMA = 0.299, 0.587, 0.114  # of red, green and blue


def to_float(pixels: Tensor) -> Tensor:
    """Bytes to -1..1. Floats are taken to be in that range already."""
    return pixels / 127.5 - 1 if pixels.dtype == torch.uint8 else pixels


def to_bytes(pixels: Tensor) -> Tensor:
    return ((pixels.float() + 1) * 127.5).round().clamp(0, 255).to(torch.uint8)


def without_alpha(pixels: Tensor) -> Tensor:
    """Floats as RGB, with any transparency on white."""
    if pixels.shape[-1] == 3:
        return pixels
    return 1 + (pixels[..., :3] - 1) * (pixels[..., 3:] + 1) / 2


def from_image(image: Image.Image) -> Tensor:
    """A picture as a one-frame clip of bytes: [1, H, W, C]."""
    return torch.from_numpy(np.array(image))[None]


def to_image(clip: Tensor) -> Image.Image:
    """The first frame of a clip [T, H, W, C]."""
    frame = clip[0] if clip.dtype == torch.uint8 else to_bytes(clip[0])
    return Image.fromarray(frame.cpu().numpy())


def to_images(clip: Tensor) -> list[Image.Image]:
    """Every frame of a clip [T, H, W, C]."""
    return [to_image(frame) for frame in clip.split(1)]
