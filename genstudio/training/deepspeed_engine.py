"""The engine for several ranks, and for ZeRO and offload on any number."""

import logging
import os
import sys
from contextlib import redirect_stdout
from typing import Any

import torch

from genstudio.errors import StudioError, one_line
from genstudio.training.deepspeed_config import deepspeed_config
from genstudio.training.engine import Engine, parameter_groups
from genstudio.training.recipes import TrainConfig
from genstudio.training.task import Objective, Tensors
from genstudio.training.world import World


def _import_deepspeed(device: torch.device) -> Any:
    os.environ["DS_ACCELERATOR"] = device.type
    with redirect_stdout(sys.stderr):  # where its log will go
        import deepspeed
    deepspeed.logger.setLevel(logging.ERROR)
    # Training never uses this extension, which would be compiled at start-up.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    return deepspeed


class DeepSpeedEngine(Engine):
    def __init__(self, objective: Objective, config: TrainConfig, world: World) -> None:
        super().__init__(objective, config, world)
        deepspeed = _import_deepspeed(world.device)
        settings = deepspeed_config(config, world.size, self.dtype == torch.bfloat16)
        hidden, others = parameter_groups(objective)
        groups = [{"params": hidden, "weight_decay": config.weight_decay}, {"params": others, "weight_decay": 0.0}]
        try:
            self._engine, optimizer, _, _ = deepspeed.initialize(
                model=objective, model_parameters=groups, config=settings
            )
        except (ValueError, AssertionError) as error:
            raise StudioError(
                f"DeepSpeed refused its settings: {' '.join(str(error).split())[:300] or one_line(error)}"
            ) from None
        self._stage = self._engine.zero_optimization_stage()
        self.optimizers = [getattr(optimizer, "optimizer", optimizer)]
        offload = " with offload" if self._engine.zero_use_cpu_optimizer() else ""
        self.name = f"DeepSpeed ZeRO-{self._stage}{offload} on {world.size} rank{'s' * (world.size > 1)}"
        self._passes = 0

    def accumulate(self, batch: Tensors) -> Tensors:
        with self._eagerly():
            results = self._engine(batch)
            self._engine.backward(results["loss"])
            self._passes += 1
            if self._passes % self.config.accumulate:  # it counts passes by calls to `step`
                self._engine.step()
        return {name: value.detach() for name, value in results.items()}

    def update(self) -> None:
        with self._eagerly():
            self._engine.step()

    def weights(self) -> Tensors:
        from deepspeed.utils import safe_get_full_fp32_param

        weights = self.objective.model.state_dict()
        if self._stage == 3:  # each rank holds a slice of every weight
            for name, parameter in self.objective.model.named_parameters():
                weights[name] = safe_get_full_fp32_param(parameter).cpu()
        return weights

    def _states(self) -> list[tuple[torch.Tensor, dict[str, Any]]]:
        if self._stage < 3:
            return super()._states()
        # Stage 3 keeps its optimizer's groups empty between steps.
        return [(flat, self.optimizers[0].state[flat]) for flat in self._engine.optimizer.fp32_partitioned_groups_flat]

    def _eagerly(self) -> Any:
        """DeepSpeed compiles Muon anew for each shape of weight, which takes minutes and needs a compiler."""
        return torch.compiler.set_stance("force_eager")
