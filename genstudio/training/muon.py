"""Muon (Jordan et al., 2024): momentum whose every update is first made close to orthogonal.

torch's own takes no convolutions, and iterates in bf16 even on CPUs that have to emulate it.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

MOMENTUM = 0.95
QUINTIC = (3.4445, -4.7750, 2.0315)  # the paper's Newton-Schulz coefficients
ROUNDS = (2, 3)  # five iterations, with the Gram matrix made anew in between, before rounding errors grow


def takes_muon(name: str, parameter: Tensor) -> bool:
    """Hidden matrices do. Embeddings and output layers have "embed" in their names, which DeepSpeed goes by too."""
    return parameter.ndim >= 2 and "embed" not in name


def orthogonalise(x: Tensor) -> Tensor:
    """Push the singular values of [B, rows, columns], which are at most 1, towards 1.

    An iteration multiplies x by a polynomial of its Gram matrix. For a long x it is cheaper to carry that small
    matrix from one iteration to the next, and multiply x once by the polynomials' product.
    """
    tall, (linear, cubic, quintic) = x.shape[1] > x.shape[2], QUINTIC
    for count in ROUNDS if max(x.shape[1:]) >= 2 * min(x.shape[1:]) else [1] * sum(ROUNDS):
        gram, product = x.mT @ x if tall else x @ x.mT, None
        for left in reversed(range(count)):
            polynomial = gram.baddbmm(gram, gram, beta=cubic, alpha=quintic)
            polynomial.diagonal(dim1=1, dim2=2).add_(linear)
            product = polynomial if product is None else polynomial @ product
            if left:
                gram = polynomial @ gram @ polynomial
        assert product is not None
        x = x @ product.mT if tall else product @ x
    return x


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
                updates = parameters[0].new_empty(len(parameters), *parameters[0].flatten(1).shape, dtype=self.dtype)
                for parameter, update in zip(parameters, updates, strict=True):
                    direction = self._with_momentum(parameter).flatten(1)
                    update.copy_(direction.div_(torch.linalg.vector_norm(direction) + 1e-7))
                scale = max(1, updates.shape[1] / updates.shape[2]) ** 0.5
                for parameter, update in zip(parameters, orthogonalise(updates), strict=True):
                    parameter.mul_(1 - group["lr"] * group["weight_decay"])
                    parameter.add_(update.view(parameter.shape), alpha=-group["lr"] * scale)

    def _with_momentum(self, parameter: Tensor) -> Tensor:
        """In the place of the gradient."""
        assert parameter.grad is not None
        state = self.state[parameter]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(parameter)
        return parameter.grad.lerp_(state["momentum_buffer"].lerp_(parameter.grad, 1 - MOMENTUM), MOMENTUM)
