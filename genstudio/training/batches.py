"""Which rows a step trains on, and its random numbers. Both follow from the seed and the step alone.

So a resumed run needs no saved random state, and any number of ranks sees the same batch.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from genstudio.training.recipes import TrainConfig
from genstudio.training.world import World

LEAST_CLIP_SHARE = 0.25  # of the steps, however many more pictures there are


@dataclass
class Draw:
    """One forward pass's part of a step."""

    step_rows: np.ndarray
    mine: slice  # of `step_rows`, for this rank
    shared: slice  # of `step_rows`, for all ranks together
    seed: tuple[int, ...]

    @property
    def rows(self) -> np.ndarray:
        return self.step_rows[self.mine]

    def uniform(self, purpose: str, *shape: int, shared: bool = False) -> Tensor:
        """[B, *shape] in 0..1. A sample gets the same numbers whichever rank it falls to."""
        random = np.random.default_rng([*self.seed, *purpose.encode()])
        values = random.random((len(self.step_rows), *shape), np.float32)
        return torch.from_numpy(values[self.shared if shared else self.mine])


class Batches:
    """A step has clips or pictures, never both, so that no picture is padded to the length of a clip."""

    def __init__(self, rows: np.ndarray, config: TrainConfig, world: World, is_clip: np.ndarray) -> None:
        self.config, self.world = config, world
        self.groups = rows[~is_clip], rows[is_clip]
        self.clip_share = max(is_clip.mean(), LEAST_CLIP_SHARE) if is_clip.any() else 0.0
        self._epochs = [(-1, group) for group in self.groups]

    def at(self, step: int) -> Iterator[Draw]:
        """The draws of a step, one for each accumulated pass."""
        size, clip_steps = self.config.batch_size, math.ceil(step * self.clip_share)
        group = math.ceil((step + 1) * self.clip_share) - clip_steps
        turn = clip_steps if group else step - clip_steps
        epochs, places = np.divmod(np.arange(turn * size, (turn + 1) * size), len(self.groups[group]))
        rows = np.concatenate(
            [self._shuffled(group, epoch)[places[epochs == epoch]] for epoch in np.unique(epochs).tolist()]
        )
        together = size // self.config.accumulate
        alone = together // self.world.size
        for start in range(0, size, together):
            mine = start + self.world.rank * alone
            yield Draw(rows, slice(mine, mine + alone), slice(start, start + together), (self.config.seed, step))

    def _shuffled(self, group: int, epoch: int) -> np.ndarray:
        if self._epochs[group][0] != epoch:
            random = np.random.default_rng([self.config.seed, epoch])
            self._epochs[group] = epoch, random.permutation(self.groups[group])
        return self._epochs[group][1]
