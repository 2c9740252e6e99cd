"""Prepare a generator for sampling: the same modules, with their linear layers laid out for the device."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from genstudio.hardware import Precision, pick_dtype
from genstudio.models.generator import Generator
from genstudio.models.transformer import Block


class PackedLinear(nn.Module):
    """A frozen linear layer in one precision.

    On x86 it holds oneDNN's blocked layout. Those kernels are faster on few rows, and give a row the same bits
    whatever other rows it is batched with, which is what lets a seed bring its picture back in bf16.
    """

    def __init__(self, linear: nn.Linear, dtype: torch.dtype, relu: bool = False) -> None:
        super().__init__()
        self.dtype, self.after = dtype, "relu" if relu else "none"
        self.weight = linear.weight.detach().to(dtype)
        self.bias = None if linear.bias is None else linear.bias.detach().to(dtype)
        on_x86 = self.weight.is_cpu and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        packable = dtype == torch.float32 or (on_x86 and torch.ops.mkldnn._is_mkldnn_bf16_supported())
        self.kernel: Callable[..., Tensor] | None = None
        if on_x86 and packable and torch.backends.mkldnn.is_available():
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, 64)
            self.kernel = torch.ops.mkldnn._linear_pointwise.default

    def forward(self, x: Tensor) -> Tensor:
        x = x if x.dtype == self.dtype else x.type(self.dtype)
        if self.kernel:
            return self.kernel(x, self.weight, self.bias, self.after, [], "")
        x = F.linear(x, self.weight, self.bias)
        return x.relu_() if self.after == "relu" else x

    __call__ = forward  # it has no hooks, and a step makes dozens of calls


def _pair_up(block: Block) -> None:
    """Put the two coordinates that turn next to each other, so that turning them is one complex product."""
    queries_and_keys = block.qkv.weight.unflatten(0, (3, block.heads, 2, -1))[:2]
    queries_and_keys.copy_(queries_and_keys.transpose(2, 3).clone().reshape(queries_and_keys.shape))
    block.turn = _turn_pairs


def _turn_pairs(x: Tensor, rotation: Tensor) -> Tensor:
    x.view(torch.complex64).mul_(torch.view_as_complex(rotation))
    return x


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
    for part in generator.parts:
        part.fold()
    for block in generator.transformer.modules():
        if isinstance(block, Block):
            block.up, block.activation = PackedLinear(block.up, dtype, relu=True), Tensor.square_  # type: ignore[assignment]
            if device.type != "mps":  # which may lack complex numbers
                _pair_up(block)
    for path, module in list(generator.named_modules()):
        if isinstance(module, nn.Linear):
            generator.set_submodule(
                path,
                PackedLinear(
                    module, torch.float32 if path.startswith(("parts", "surveyor", "drafter", "trace")) else dtype
                ),
            )
    generator.transformer.carried = dtype
    for block in generator.transformer.blocks:
        vars(block).update(block.named_children())  # where Python finds them without a call
    return generator
