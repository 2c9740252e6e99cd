"""Faster ways for a CPU to train a linear layer with no bias. Each stands in for its forward pass on [B, S, D]."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def convolved(layer: nn.Linear, x: Tensor) -> Tensor:
    """As a 1×1 convolution, which goes to oneDNN. Plain fp32 products go to MKL, at half the speed on AMD's AVX-512."""
    return F.conv2d(x.unsqueeze(1).movedim(3, 1), layer.weight[:, :, None, None]).movedim(1, 3).squeeze(1)


def in_int8(layer: nn.Linear, x: Tensor) -> Tensor:
    """Twice as fast as bf16 with VNNI, but only when compiled, where quantising joins the loops around it."""
    if not torch.compiler.is_compiling():
        return convolved(layer, x)
    return Int8Product.apply(x.flatten(0, 1).bfloat16(), layer.weight).unflatten(0, x.shape[:2])


def quantised(matrix: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Whole numbers, and the scale that they share along `dim`."""
    scales = matrix.float().abs().amax(dim, keepdim=True) * (1 / 127) + 1e-30
    return (matrix * scales.reciprocal()).round().to(torch.int8), scales


class Int8Product(torch.autograd.Function):
    """As SwitchBack (Wortsman et al., 2023), with the weight's gradient in int8 too. Weights stay in fp32.

    Whichever of the input and the output's gradient is wider is quantised only once, by rows.
    The weight's gradient sums over those rows, so their scales go into the narrower one before it is quantised.
    """

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        (rows, scales), (weights, weight_scales) = quantised(x, 1), quantised(weight, 1)
        context.save_for_backward(weight, *((rows, scales) if weight.shape[1] > len(weight) else (x, None)))
        return (torch._int_mm(rows, weights.T) * scales * weight_scales.T).to(x.dtype)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        weight, x, x_scales = context.saved_tensors
        (rows, scales), (weights, weight_scales) = quantised(gradient, 1), quantised(weight, 0)
        if x_scales is None:
            columns, column_scales = quantised(x * scales, 0)
            of_weight = torch._int_mm(rows.T, columns) * column_scales
        else:
            columns, column_scales = quantised(gradient * x_scales, 0)
            of_weight = torch._int_mm(columns.T, x) * column_scales.T
        return (torch._int_mm(rows, weights) * scales * weight_scales).to(gradient.dtype), of_weight
