"""What `torch.compile` is given. A generator's blocks are alike, so one block's graphs serve them all."""

from functools import partial
from types import MethodType
from typing import Any

import torch
from torch import Tensor

from genstudio.models.generator import Generator
from genstudio.models.transformer import Block, Rotation
from genstudio.training import int8
from genstudio.training.task import Objective

INT8_WIDTH = 256  # in narrower blocks, quantising costs what it saves


def compile_parts(objective: Objective, with_int8: bool) -> None:
    """Change `objective` in place. Of a generator, attention is left out: it is all library kernels."""
    compiled, model = partial(torch.compile, dynamic=False), objective.model
    if not isinstance(model, Generator):
        objective.forward = compiled(objective.forward)
        return
    block: Any
    for block in model.transformer.blocks:
        block.project, block.finish = MethodType(compiled(_project), block), compiled(block.finish)
        if with_int8 and model.config.width >= INT8_WIDTH:
            for layer in (block.qkv, block.mix, block.up, block.down):
                layer.forward = MethodType(int8.linear, layer)


def _project(block: Block, x: Tensor, rotation: Rotation) -> list[Tensor]:
    """Each as tiles read it, so that the copies join the loops that make it."""
    q, k, v = Block.project(block, x, rotation)
    return [each.to(v.dtype).transpose(1, 2).contiguous().transpose(1, 2) for each in (q, k, v)]
