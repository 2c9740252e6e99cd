"""Sparse attention patterns, each one predicate on the coordinates of a query and a key.

Training, cached sampling and the pictures of masks all derive from `Pattern.allows`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, assert_never

from torch import Tensor

from genstudio.attention.order import Grid

PatternName = Literal["full", "row", "column", "conv", "time", "same-row", "nearby"]
ScheduleName = Literal["dalle", "godiva", "nearby", "full"]


@dataclass(frozen=True)
class Pattern:
    name: PatternName
    conv_size: int = 11
    nearby_size: tuple[int, int, int] = (3, 3, 3)
    span: int = 2**20  # frames, its own among them: a longer clip's query looks no further back than training's did

    def reach(self, grid: Grid) -> tuple[int, int, int]:
        """The frames, rows and columns beyond which `allows` is false."""
        far, conv = 2**20, self.conv_size // 2
        boxes = {"full": (far, far, far), "row": (0, 1, far), "column": (0, far, 0), "conv": (0, conv, conv)}
        boxes |= {"time": (far, 0, 0), "same-row": (0, 0, far)}
        t, y, x = boxes.get(self.name) or (size // 2 for size in self.nearby_size)
        return min(t, self.span - 1, grid.frames - 1), min(y, grid.rows - 1), min(x, grid.columns - 1)

    def allows(self, query: Tensor, key: Tensor, grid: Grid, key_grid: Grid | None = None) -> Tensor:
        """Whether `query` [..., 3] may see `key` [..., 3], before the order has its say.

        Where keys lie on a grid of another size, as a condition's do, the query stands at its scaled position.
        """
        if key_grid is not None:
            query = (2 * query + 1) * query.new_tensor(key_grid) // (2 * query.new_tensor(grid))
            grid = key_grid
        dt, dy, dx = (query[..., axis] - key[..., axis] for axis in range(3))
        match self.name:
            case "full":
                return dt < self.span
            case "row":  # DALL-E, figure 11a: the previous codes in raster order, back to the one above
                back = dy * grid.columns + dx
                return (dt == 0) & (back >= 0) & (back <= grid.columns)
            case "column":  # DALL-E, figure 11b, and GODIVA's column attention
                return (dt == 0) & (dx == 0)
            case "conv":  # DALL-E, figure 11d
                return (dt == 0) & (dy.abs() <= self.conv_size // 2) & (dx.abs() <= self.conv_size // 2)
            case "time":  # GODIVA: the same place in other frames
                return (dt < self.span) & (dy == 0) & (dx == 0)
            case "same-row":  # GODIVA's row attention
                return (dt == 0) & (dy == 0)
            case "nearby":  # NÜWA's 3D nearby attention
                frames, rows, columns = (size // 2 for size in self.nearby_size)
                return (dt.abs() <= min(frames, self.span - 1)) & (dy.abs() <= rows) & (dx.abs() <= columns)
        assert_never(self.name)


def layer_patterns(schedule: ScheduleName | Sequence[PatternName], layers: int) -> list[PatternName]:
    """The pattern of each layer. A sequence of patterns is cycled through."""
    cycle: Sequence[PatternName]
    match schedule:
        case "dalle":
            return ["conv" if i == layers else "column" if i % 4 == 2 else "row" for i in range(1, layers + 1)]
        case "godiva":
            cycle = ("time", "same-row", "column")
        case "nearby" | "full":
            cycle = (schedule,)
        case _:
            cycle = schedule
    return [cycle[layer % len(cycle)] for layer in range(layers)]
