"""An engine owns one objective's optimizer, precision and device. This one is plain torch, in one process."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from genstudio.errors import one_line
from genstudio.hardware import has_fast_int8, pick_dtype
from genstudio.models.convnet import Residual
from genstudio.models.drafts import Remembered
from genstudio.models.fusion import Layer
from genstudio.models.transformer import Block
from genstudio.progress import say
from genstudio.training.muon import Muon, takes_muon
from genstudio.training.recipes import TrainConfig
from genstudio.training.task import Objective, Tensors
from genstudio.training.tuning import tune
from genstudio.training.world import World

BETAS, EPSILON = (0.9, 0.99), 1e-8
DRAFT_BETAS = (0.0, 0.8)  # a row is touched a few dozen times in a run, so there is little past to average over


class Engine(ABC):
    name: str  # saved optimizer state fits only an engine of the same name
    optimizers: list[torch.optim.Optimizer]

    def __init__(self, objective: Objective, config: TrainConfig, world: World) -> None:
        self.objective, self.config, self.world = objective.to(world.device).train(), config, world
        self.dtype = pick_dtype(config.precision, world.device)
        if config.checkpoint_activations:
            for module in objective.modules():
                if isinstance(module, Block | Layer | Residual):
                    module.forward = partial(checkpoint, module.forward, use_reentrant=False)  # type: ignore[method-assign]

    @abstractmethod
    def accumulate(self, batch: Tensors) -> Tensors:
        """One forward and backward pass. Gives the objective's results, detached."""

    @abstractmethod
    def update(self) -> None:
        """Apply the gradients of `config.accumulate` passes."""

    @abstractmethod
    def weights(self) -> Tensors:
        """The model's whole weights. Every rank must call this together."""

    def set_rate(self, scale: float) -> None:
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = scale * group.setdefault("peak_lr", group["lr"])

    def optimizer_state(self) -> Tensors:
        """This rank's share of it."""
        states = enumerate(self._states())
        return {
            f"{index}/{key}": torch.as_tensor(value) for index, (_, state) in states for key, value in state.items()
        }

    def restore_optimizer(self, saved: Tensors) -> None:
        states = self._states()
        for name, value in saved.items():
            index, key = name.split("/")
            parameter, state = states[int(index)]
            if torch.is_tensor(state.get(key)):
                state[key].copy_(value)
            elif not value.is_floating_point():  # a step count that was a plain integer
                state[key] = int(value)
            else:
                state[key] = value.to(parameter.device, copy=True)

    def _states(self) -> list[tuple[Tensor, dict[str, Any]]]:
        """Each tensor that an optimizer steps, with its state."""
        groups = [(optimizer, group) for optimizer in self.optimizers for group in optimizer.param_groups]
        return [(parameter, optimizer.state[parameter]) for optimizer, group in groups for parameter in group["params"]]


def parameter_groups(model: nn.Module) -> tuple[list[nn.Parameter], list[nn.Parameter]]:
    """Hidden matrices, which decay and may take Muon, and everything else."""
    named = [(name, parameter) for name, parameter in model.named_parameters() if parameter.requires_grad]
    return [each for name, each in named if takes_muon(name, each)], [
        each for name, each in named if not takes_muon(name, each)
    ]


class TorchEngine(Engine):
    name = "one process"

    def __init__(self, objective: Objective, config: TrainConfig, world: World, compiled: bool) -> None:
        super().__init__(objective, config, world)
        hidden, others = parameter_groups(objective)
        tables = [module.weight for module in objective.modules() if isinstance(module, Remembered)]
        others = [each for each in others if not any(each is table for table in tables)]
        for module in objective.modules():
            if isinstance(module, Remembered):
                module.sparse = True
        adamw = partial(torch.optim.AdamW, lr=config.adamw_lr, betas=BETAS, eps=EPSILON, fused=True)
        self.optimizers = [
            Muon(hidden, config.muon_lr, config.weight_decay, self.dtype)
            if config.optimizer == "muon"
            else adamw(hidden, weight_decay=config.weight_decay),
            adamw(others, weight_decay=0.0),
        ]
        if tables:
            self.optimizers.append(torch.optim.SparseAdam(tables, config.draft_lr, DRAFT_BETAS, 1e-12))
        self._dense = hidden + others
        self._stance = "default"
        tune(objective, compiled, int8=config.precision == "auto" and has_fast_int8(world.device))

    def accumulate(self, batch: Tensors) -> Tensors:
        try:
            with torch.compiler.set_stance(self._stance):
                with torch.autocast(self.world.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
                    results = self.objective(batch)
                (results["loss"] / self.config.accumulate).backward()
        except torch._dynamo.exc.TorchDynamoException as error:
            say(f"Training without torch.compile, which failed: {one_line(error)[:200]}")
            self._stance = "force_eager"
            self.objective.zero_grad()
            return self.accumulate(batch)
        return {name: value.detach() for name, value in results.items()}

    def update(self) -> None:
        if self.config.clip:
            nn.utils.clip_grad_norm_(self._dense, self.config.clip)
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()

    def weights(self) -> Tensors:
        return self.objective.model.state_dict()
