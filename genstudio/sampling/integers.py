"""Sampling with the two layers that read a block's input in int8, which is over half of its arithmetic.

Their inputs have a root mean square of 1, but a trained model may put most of that in a few channels. So the whole
residual stream is first turned by a fixed rotation, as in QuaRot (Ashkboos et al., 2024). That changes no result, and
leaves every channel close to normal, so that one scale fits them all.
"""

import numpy as np
import torch
from torch import Tensor, nn

from genstudio.models.transformer import Attend, Rotation, Transformer

STEPS = 32  # to a standard deviation; a power of two, so that scaling rounds alike in every lane
_MIDDLE = torch.tensor(128.5, device="cpu")


def _turned(matrix: Tensor) -> Tensor:
    """Each row, by a Hartley transform after fixed changes of sign."""
    signs = torch.from_numpy(np.random.default_rng(0).choice(np.float32([-1, 1]), matrix.shape[1]))
    spectrum = torch.fft.fft(matrix * signs, norm="ortho")
    return spectrum.real - spectrum.imag


class Turned(nn.Module):
    """The same transformer, working in the rotated space. It changes the weights in place."""

    def __init__(self, inner: Transformer, width: int) -> None:
        super().__init__()
        self.inner, self.enter, self.leave = inner, nn.Linear(width, width, False), nn.Linear(width, width, False)
        self.leave.weight.data = _turned(torch.eye(width))
        self.enter.weight.data = self.leave.weight.data.T.contiguous()
        for name, weight in inner.named_parameters():
            reads = name.endswith(("qkv.weight", "up.weight"))
            weight.copy_(_turned(weight) if reads else _turned(weight.T).T)

    def forward(self, x: Tensor, attend: Attend, rotation: Rotation | None = None) -> Tensor:
        return self.leave(self.inner(self.enter(x).float(), attend, rotation)).float()


class IntegerLinear(nn.Module):
    """For inputs that are close to standard normal. Its sums are exact, so a row does not depend on its batch."""

    def __init__(self, linear: nn.Linear, relu: bool = False) -> None:
        super().__init__()
        scales = linear.weight.abs().amax(1).clamp_min(1e-12) / 127
        whole = (linear.weight / scales[:, None]).round().to(torch.int8)
        packed, zeros = torch.ops.onednn.qlinear_prepack(whole, [64, whole.shape[1]]), torch.zeros(len(whole)).long()
        self.others = (
            1 / STEPS,
            128,
            packed,
            scales,
            zeros,
            None,
            1.0,
            0,
            torch.bfloat16,
            "relu" if relu else "none",
            [],
            "",
        )

    def forward(self, x: Tensor) -> Tensor:
        whole = torch.add(_MIDDLE, x, alpha=STEPS).clamp_(0, 255).to(torch.uint8)
        return torch.ops.onednn.qlinear_pointwise.default(whole, *self.others)

    __call__ = forward
