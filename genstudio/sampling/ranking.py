"""Which candidates to keep."""

from collections.abc import Sequence

import torch
from torch import Tensor

ALIKE = 20  # root-mean-square difference between two pictures' bytes
NEARLY_AS_GOOD = 0.85  # of the best score
SCORED_FRAMES = 16


def scored_frames(clip: Tensor) -> Tensor:
    """The frames of [T, H, W, C] whose mean is scored: all of them, or evenly spaced ones of a long clip."""
    return clip[torch.linspace(0, len(clip) - 1, min(len(clip), SCORED_FRAMES)).round().long()]


def best_of(scores: Sequence[float], pixels: Tensor, count: int, varied: bool) -> list[int]:
    """The places of the `count` best, best first.

    If `varied`, a repeat of a better picture gives way to any different one that scores nearly as well.
    """
    ranked = sorted(range(len(scores)), key=lambda place: -scores[place])
    different: list[int] = []
    for place in ranked if varied else ():
        if len(different) == count or scores[place] < NEARLY_AS_GOOD * scores[ranked[0]]:
            break
        if ((pixels[different].float() - pixels[place]).square().flatten(1).mean(1) > ALIKE**2).all():
            different.append(place)
    kept = set([*different, *(place for place in ranked if place not in different)][:count])
    return [place for place in ranked if place in kept]
