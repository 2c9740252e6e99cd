"""A grid laid out as a sequence of slots in step order, and the keys that a run of slots has to read."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from genstudio.attention.order import Grid, Order
from genstudio.attention.patterns import Pattern

SAME_FRAME = [(0, 0, -1), (0, -1, 0), (0, -1, -1), (0, -1, 1)]
PREVIOUS_FRAME = [(-1, dy, dx) for dy in (-1, 0, 1) for dx in (-1, 0, 1)]
# Picking keys out costs a copy, so it pays only when it leaves out at least this share of them.
WORTH_GATHERING = 0.5


@dataclass(frozen=True)
class Window:
    """What a run of Q slots reads under one pattern."""

    picked: Tensor | None  # the slots read, or None for all of them from the first
    bias: Tensor  # [Q, slots read]: 0 where allowed, -inf elsewhere


class Layout:
    """Slot i holds the position `positions[i]`. Each step is a contiguous run of slots."""

    def __init__(self, grid: Grid, order: Order, device: torch.device) -> None:
        self.grid, self.order, self.device = grid, order, device
        raster = grid.positions()
        steps, to_raster = order.step(raster).sort(stable=True)
        self.size = len(raster)
        self._positions = raster[to_raster]
        self._slot_at = to_raster.argsort().view(grid)
        self._steps = steps
        self._windows: dict[tuple[Pattern, int, int], Window] = {}
        self.positions = self._positions.to(device)
        self.raster_index = to_raster.to(device)  # of each slot
        self.slot_index = self._slot_at.to(device)  # of each position: [T, h, w]
        self.neighbours = self._find_neighbours().to(device)
        self.steps = list(pairwise([0, *accumulate(steps.unique_consecutive(return_counts=True)[1].tolist())]))

    def _find_neighbours(self) -> Tensor:
        """The slots whose codes make up each slot's input: [N, 13], with N for one that is absent or not yet drawn."""
        near = self._positions[:, None] + torch.tensor(SAME_FRAME + PREVIOUS_FRAME)
        inside = ((near >= 0) & (near < torch.tensor(self.grid))).all(-1)
        known = inside & (self.order.step(near) < self._steps[:, None])
        return self._slot_at[(near * known[..., None]).unbind(-1)].where(known, self.size)

    def to_slots(self, codes: Tensor) -> Tensor:
        """[B, T, h, w, P] to [B, N, P]."""
        return codes.flatten(1, 3)[:, self.raster_index]

    def to_grid(self, codes: Tensor) -> Tensor:
        """[B, N, P] to [B, T, h, w, P]."""
        return codes[:, self.slot_index]

    def allows(self, pattern: Pattern, query: Tensor, key: Tensor) -> Tensor:
        """The pattern intersected with the order, for positions [Q, 3] and [K, 3]: [Q, K]."""
        return pattern.allows(query[:, None], key[None], self.grid) & self.order.allows(query[:, None], key[None])

    def chunks(self, size: int) -> list[tuple[int, int]]:
        """Runs of whole steps, of about `size` slots each."""
        share = self.size / max(1, round(self.size / size))
        edges = [0]
        for _, stop in self.steps:
            if stop >= share * len(edges) or stop == self.size:
                edges.append(stop)
        return list(pairwise(edges))

    def window(self, pattern: Pattern, start: int, stop: int) -> Window:
        """The window of the slots from `start` to `stop`, which are whole steps."""
        if (pattern, start, stop) not in self._windows:
            with torch.inference_mode(False):  # sampling and training share windows
                allowed = self.allows(pattern, self._positions[start:stop], self._positions[:stop])
                used = allowed.any(0).nonzero()[:, 0]
                gather = len(used) <= stop * (1 - WORTH_GATHERING)
                bias = torch.where(allowed[:, used] if gather else allowed, 0.0, -torch.inf).to(self.device)
                self._windows[pattern, start, stop] = Window(used.to(self.device) if gather else None, bias)
        return self._windows[pattern, start, stop]


@lru_cache(maxsize=8)
def layout_of(grid: Grid, order: Order, device: torch.device) -> Layout:
    with torch.inference_mode(False):
        return Layout(grid, order, device)
