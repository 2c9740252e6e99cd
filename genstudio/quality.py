"""How much of a picture a tokenizer keeps. Pictures are bytes [B, T, H, W, C]."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

from genstudio.models.tokenizer import Tokenizer


def psnr(pictures: Tensor, others: Tensor) -> Tensor:
    """In dB, capped at 60 so that one flat picture cannot carry a mean."""
    error = ((pictures.float() - others.float()) / 255).square().flatten(1).mean(1)
    return -10 * error.clamp_min(1e-6).log10()


def ssim(pictures: Tensor, others: Tensor) -> Tensor:
    """Structural similarity (Wang et al., 2004), with their 11-pixel Gaussian window, as a mean over channels."""
    x, y = (each.permute(0, 1, 4, 2, 3).flatten(0, 2)[None].float() / 255 for each in (pictures, others))
    side = min(11, *x.shape[2:])
    window = (-((torch.arange(side, device=x.device) - (side - 1) / 2) ** 2) / (2 * 1.5**2)).softmax(0)
    window = window.expand(x.shape[1], 1, 1, side)

    def mean(values: Tensor) -> Tensor:
        return F.conv2d(F.conv2d(values, window, groups=len(window)), window.mT, groups=len(window))

    mx, my = mean(x), mean(y)
    spread, shared = mean(x * x + y * y) - mx * mx - my * my, mean(x * y) - mx * my
    local = (2 * mx * my + 0.01**2) * (2 * shared + 0.03**2) / ((mx * mx + my * my + 0.01**2) * (spread + 0.03**2))
    return local.reshape(len(pictures), -1).mean(1)


def measure_tokenizer(tokenizer: Tokenizer, chunks: Iterable[Tensor]) -> dict[str, float]:
    """Mean PSNR and SSIM, and the share of each codebook that the pictures use."""
    measures, codes = [], []
    for chunk in chunks:
        for pixels in chunk.split(max(1, 2**19 // chunk[0].numel())):
            codes.append(tokenizer.encode(pixels))
            made = tokenizer.decode(codes[-1], as_bytes=True)[:, : pixels.shape[1]]
            measures.append(torch.stack([psnr(made, pixels), ssim(made, pixels)]))
    measured = dict(zip(("psnr", "ssim"), torch.cat(measures, 1).mean(1).tolist(), strict=True))
    names = ["usage", *(f"{name}_usage" for name in tokenizer.config.part_names[1:])]
    parts = zip(names, torch.cat([each.flatten(0, 3) for each in codes]).unbind(-1), tokenizer.codebooks, strict=True)
    return measured | {name: len(part.unique()) / len(codebook) for name, part, codebook in parts}
