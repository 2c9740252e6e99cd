"""From logits to a code: guidance, temperature, top-k, top-p, and noise that belongs to a seed and a position."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from genstudio.attention.layout import Layout
from genstudio.settings import Settings

OFFSETS = 2**19


@lru_cache(maxsize=8)
def _gumbel_windows(size: int, device: torch.device) -> Tensor:
    """[OFFSETS, size] overlapping windows on one fixed run of Gumbel noise."""
    uniform = np.random.default_rng(0).random(OFFSETS + size).clip(1e-300)
    return torch.from_numpy((-np.log(-np.log(uniform))).astype(np.float32)).to(device).unfold(0, size, 1)


class Noise:
    """Gumbel noise that depends on seed, position and part alone, never on the batch or the order.

    Taking the largest noisy logit is far less upset by rounding than inverting a cumulative sum, but needs a random
    number for every code. So a seed only picks, for each position, a window on noise that is made once.
    """

    def __init__(self, seeds: Sequence[int], layout: Layout, parts: int) -> None:
        uniform = np.stack([np.random.default_rng(seed).random((*layout.grid, parts)) for seed in seeds])
        self.offsets = layout.to_slots(torch.from_numpy((uniform * OFFSETS).astype(np.int64)).to(layout.device))

    def at(self, start: int, stop: int, part: int, size: int) -> Tensor:
        """[B, stop - start, size]."""
        return _gumbel_windows(size, self.offsets.device)[self.offsets[:, start:stop, part]]


def guide(wanted: Tensor, unwanted: Tensor | None, settings: Settings) -> Tensor:
    """Classifier-free guidance, `unwanted + guidance · (wanted − unwanted)`, among the codes that are plausible.

    A code that both passes all but rule out can still have the largest difference, and a confident model has many
    such codes. So only those with `min_p` of the best probability under the prompt itself stay in the running.
    """
    logits = wanted if unwanted is None else unwanted.lerp(wanted, settings.guidance)
    if settings.min_p == 0:
        return logits
    short = (wanted - (wanted.amax(-1, keepdim=True) + math.log(settings.min_p))).clamp_(max=0)
    return logits.add(short, alpha=1e38)  # as good as a mask, which a CPU applies several times slower


def choose(logits: Tensor, noise: Tensor, settings: Settings) -> Tensor:
    """Codes [...] for logits and Gumbel noise [..., K]. A temperature of 0 takes the likeliest."""
    if settings.temperature > 0 and 0 < settings.top_k < logits.shape[-1]:
        logits = logits.masked_fill(logits < logits.topk(settings.top_k).values[..., -1:], -torch.inf)
    if settings.temperature > 0 and settings.top_p < 1:
        ranked = logits.sort(descending=True).values
        shares = ((ranked - ranked[..., :1]) / max(settings.temperature, 1e-6)).softmax(-1)
        last = (shares.cumsum(-1)[..., :-1] < settings.top_p).sum(-1, keepdim=True)
        logits = logits.masked_fill(logits < ranked.gather(-1, last), -torch.inf)
    noisy = logits.add(noise, alpha=settings.temperature)
    return torch.from_numpy(noisy.numpy().argmax(-1)) if noisy.is_cpu else noisy.argmax(-1)  # NumPy's is vectorised
