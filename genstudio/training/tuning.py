"""Prepare an objective for training in one process: the same modules, with faster products and compiled parts."""

from functools import partial
from types import MethodType
from typing import Any

import torch
from torch import Tensor

from genstudio.models.generator import Generator
from genstudio.models.transformer import Block, Rotation
from genstudio.training.products import convolved, in_int8
from genstudio.training.task import Objective

# Narrower blocks gain nothing from these.
CONVOLVED_WIDTH, INT8_WIDTH = 128, 256


def tune(objective: Objective, compiled: bool, int8: bool) -> None:
    """Change `objective` in place.

    A generator's blocks are alike, so compiling one serves them all and takes a quarter of the time. What lies between
    their halves is attention, which is all library kernels.
    """
    compiler, model = partial(torch.compile, dynamic=False), objective.model
    if not isinstance(model, Generator):
        objective.forward = compiler(objective.forward) if compiled else objective.forward
        return
    width, avx512 = model.config.width, model.embed_place.is_cpu and torch.backends.cpu.get_cpu_capability() == "AVX512"
    block: Any
    for block in model.transformer.blocks:
        if compiled:
            block.project, block.finish = MethodType(compiler(_project), block), compiler(block.finish)
        if avx512 and width >= CONVOLVED_WIDTH:
            for layer in (block.qkv, block.mix, block.up, block.down):
                layer.forward = MethodType(in_int8 if int8 and width >= INT8_WIDTH else convolved, layer)


def _project(block: Block, x: Tensor, rotation: Rotation) -> list[Tensor]:
    """Each as tiles read it, so that the copies join the loops that make it."""
    q, k, v = Block.project(block, x, rotation)
    return [each.to(v.dtype).transpose(1, 2).contiguous().transpose(1, 2) for each in (q, k, v)]
