"""Muon (Jordan et al., 2024): momentum whose every update is first made close to orthogonal.

torch's own takes no convolutions, and iterates in bf16 even on CPUs that have to emulate it.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

MOMENTUM = 0.95
QUINTIC = (3.4445, -4.7750, 2.0315)  # the paper's Newton-Schulz coefficients
ITERATIONS = 5


def takes_muon(name: str, parameter: Tensor) -> bool:
    """Hidden matrices do. Embeddings and output layers have "embed" in their names, which DeepSpeed goes by too."""
    return parameter.ndim >= 2 and "embed" not in name


def orthogonalise(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Push the singular values of [..., rows, columns] towards 1."""
    tall = matrices.shape[-2] > matrices.shape[-1]
    x = matrices.mT if tall else matrices
    x = (x / (torch.linalg.matrix_norm(x, keepdim=True) + 1e-7)).to(dtype).contiguous()
    linear, cubic, quintic = QUINTIC
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        polynomial = (gram @ gram).mul_(quintic).add_(gram, alpha=cubic)
        x = (polynomial @ x).add_(x, alpha=linear)
    return x.mT if tall else x


class Muon(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[nn.Parameter], lr: float, weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            alike = defaultdict(list)  # equal shapes iterate as one batch
            for parameter in group["params"]:
                if parameter.grad is not None:
                    alike[parameter.shape].append(parameter)
            for parameters in alike.values():
                updates = torch.stack([self._with_momentum(parameter).flatten(1) for parameter in parameters])
                scale = max(1, updates.shape[1] / updates.shape[2]) ** 0.5
                for parameter, update in zip(parameters, orthogonalise(updates, self.dtype), strict=True):
                    parameter.mul_(1 - group["lr"] * group["weight_decay"])
                    parameter.add_(update.reshape(parameter.shape), alpha=-group["lr"] * scale)

    def _with_momentum(self, parameter: Tensor) -> Tensor:
        assert parameter.grad is not None
        state = self.state[parameter]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(parameter)
        return parameter.grad.lerp(state["momentum_buffer"].lerp_(parameter.grad, 1 - MOMENTUM), MOMENTUM)
