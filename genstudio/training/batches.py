"""Which rows a step trains on, and its random numbers. Both follow from the seed and the step alone.

So a resumed run needs no saved random state, and any number of ranks sees the same batch.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from genstudio.training.recipes import TrainConfig
from genstudio.training.world import World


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
    def __init__(self, rows: np.ndarray, config: TrainConfig, world: World) -> None:
        self.rows, self.config, self.world = rows, config, world
        self._epoch: tuple[int, np.ndarray] = (-1, rows)

    def at(self, step: int) -> Iterator[Draw]:
        """The draws of a step, one for each accumulated pass."""
        size = self.config.batch_size
        epochs, places = np.divmod(np.arange(step * size, (step + 1) * size), len(self.rows))
        rows = np.concatenate([self._shuffled(epoch)[places[epochs == epoch]] for epoch in np.unique(epochs).tolist()])
        together = size // self.config.accumulate
        alone = together // self.world.size
        for start in range(0, size, together):
            mine = start + self.world.rank * alone
            yield Draw(rows, slice(mine, mine + alone), slice(start, start + together), (self.config.seed, step))

    def _shuffled(self, epoch: int) -> np.ndarray:
        if self._epoch[0] != epoch:
            self._epoch = epoch, np.random.default_rng([self.config.seed, epoch]).permutation(self.rows)
        return self._epoch[1]
