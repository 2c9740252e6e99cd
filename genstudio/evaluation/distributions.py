"""Compare two sets of feature vectors, [count, D] each."""

import torch
from torch import Tensor


def frechet_distance(real: Tensor, made: Tensor) -> float:
    """Between Gaussians fitted to the two sets. Few samples bias it upwards, so compare only at equal counts."""
    x, y = (each.double() - each.double().mean(0) for each in (real, made))
    x, y = x / (len(x) - 1) ** 0.5, y / (len(y) - 1) ** 0.5
    # The trace of the root of the covariances' product is the nuclear norm of x·yᵀ, and of its triangular factors.
    shared = torch.linalg.svdvals(torch.linalg.qr(x, "r").R @ torch.linalg.qr(y, "r").R.T).sum()
    means = (real.double().mean(0) - made.double().mean(0)).square().sum()
    return max(0.0, float(means + x.square().sum() + y.square().sum() - 2 * shared))


def coverage(points: Tensor, by: Tensor, neighbours: int = 3) -> float:
    """The share of `points` within some member of `by`'s distance to its own k-th neighbour (Kynkäänniemi, 2019).

    Real points covered by samples is recall; samples covered by real points is precision.
    """
    reach = torch.cdist(by, by).kthvalue(min(neighbours + 1, len(by))).values
    return (torch.cdist(points, by) <= reach).any(1).float().mean().item()
