"""Prepare a generator for sampling: the same modules, with their linear layers laid out for the device."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from genstudio.hardware import Precision, pick_dtype
from genstudio.models.generator import Generator


class PackedLinear(nn.Module):
    """A frozen linear layer in one precision.

    On x86 it holds oneDNN's blocked layout. Those kernels are faster on few rows, and give a row the same bits
    whatever other rows it is batched with, which is what lets a seed bring its picture back in bf16.
    """

    def __init__(self, linear: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        self.weight = linear.weight.detach().to(dtype)
        self.bias = None if linear.bias is None else linear.bias.detach().to(dtype)
        on_x86 = self.weight.is_cpu and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        packable = dtype == torch.float32 or (on_x86 and torch.ops.mkldnn._is_mkldnn_bf16_supported())
        if on_x86 and packable and torch.backends.mkldnn.is_available():
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, 64)

    def forward(self, x: Tensor) -> Tensor:
        if self.weight.is_mkldnn:
            return torch.ops.mkldnn._linear_pointwise(x.to(self.dtype), self.weight, self.bias, "none", [], "")
        return F.linear(x.to(self.dtype), self.weight, self.bias)


def sampling_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """Half precision is the default only on a CPU, where a picture does not depend on its batch.

    GPU libraries pick kernels by the number of rows, and bf16 magnifies their last-bit differences into other codes.
    """
    if precision == "auto" and device.type != "cpu":
        return torch.float32
    return pick_dtype(precision, device)


def pack(generator: Generator, device: torch.device, dtype: torch.dtype) -> Generator:
    """Change `generator` in place. The logits stay in fp32, as guidance magnifies their errors."""
    generator.to(device).eval().requires_grad_(False)
    for path, module in list(generator.named_modules()):
        if isinstance(module, nn.Linear):
            generator.set_submodule(
                path, PackedLinear(module, torch.float32 if path.startswith(("parts", "surveyor")) else dtype)
            )
    return generator
