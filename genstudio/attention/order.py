"""The order in which positions are drawn: (t, y, x) belongs to step `frame_lag·t + row_lag·y + x`."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


class Grid(NamedTuple):
    """The extent of a clip in codes. A picture has one frame."""

    frames: int
    rows: int
    columns: int

    def positions(self) -> Tensor:
        """Every (t, y, x), in raster order: [N, 3]."""
        return torch.cartesian_prod(*(torch.arange(extent) for extent in self))


@dataclass(frozen=True)
class Order:
    row_lag: int
    frame_lag: int

    @classmethod
    def raster(cls, grid: Grid) -> "Order":
        """One position a step, as text is read."""
        return cls(grid.columns, grid.rows * grid.columns)

    @classmethod
    def wavefront(cls, grid: Grid, row_lag: int, frame_lag: int | None = None) -> "Order":
        """Each row starts `row_lag` steps after the one above. With no `frame_lag`, frames go one by one."""
        return cls(row_lag, frame_lag or row_lag * (grid.rows - 1) + grid.columns)

    def step(self, positions: Tensor) -> Tensor:
        """[..., 3] to [...]."""
        t, y, x = positions.unbind(-1)
        return self.frame_lag * t + self.row_lag * y + x

    def allows(self, query: Tensor, key: Tensor) -> Tensor:
        """A slot sees its own step and earlier ones, and never a later frame.

        Its own step is safe to see, because a slot's input holds only codes from the steps before it.
        """
        return (self.step(key) <= self.step(query)) & (key[..., 0] <= query[..., 0])
