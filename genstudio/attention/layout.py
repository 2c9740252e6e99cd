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
    """What a run of Q slots reads under one pattern, from a store that has slot i at place i modulo its size."""

    picked: Tensor | None  # the places read, or None for all of them from the first
    bias: Tensor  # [Q, places read]: 0 where allowed, -inf elsewhere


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
        self._windows: dict[tuple[Pattern, int, int, int], Window] = {}
        self._needs: dict[tuple[Pattern, int, bytes], tuple[Tensor, Tensor]] = {}
        self.positions = self._positions.to(device)
        self.raster_index = to_raster.to(device)  # of each slot
        self.slot_index = self._slot_at.to(device)  # of each position: [T, h, w]
        self.neighbours = torch.cat([self._find_neighbours(some) for some in self._positions.split(2048)]).to(device)
        self.steps = list(pairwise([0, *accumulate(steps.unique_consecutive(return_counts=True)[1].tolist())]))
        self.serial = len(self.steps) == self.size  # each step is one slot

    def _find_neighbours(self, positions: Tensor) -> Tensor:
        """The slots whose codes make up each slot's input: [N, 13], with N for one that is absent or not yet drawn."""
        near = positions[:, None] + torch.tensor(SAME_FRAME + PREVIOUS_FRAME)
        inside = ((near >= 0) & (near < torch.tensor(self.grid))).all(-1)
        known = inside & (self.order.step(near) < self.order.step(positions)[:, None])
        return self._slot_at[(near * known[..., None]).unbind(-1)].where(known, self.size)

    def to_slots(self, codes: Tensor) -> Tensor:
        """[B, T, h, w, P] to [B, N, P]."""
        return codes.flatten(1, 3)[:, self.raster_index]

    def to_grid(self, codes: Tensor) -> Tensor:
        """[B, N, P] to [B, T, h, w, P]."""
        return codes[:, self.slot_index]

    def allows(self, pattern: Pattern, query: Tensor, key: Tensor) -> Tensor:
        """The pattern intersected with the order, for positions [..., Q, 3] and [..., K, 3]: [..., Q, K]."""
        query, key = query[..., :, None, :], key[..., None, :, :]
        return pattern.allows(query, key, self.grid) & self.order.allows(query, key)

    def chunks(self, size: int) -> list[tuple[int, int]]:
        """Runs of whole steps, of about `size` slots each."""
        share = self.size / max(1, round(self.size / size))
        edges = [0]
        for _, stop in self.steps:
            if stop >= share * len(edges) or stop == self.size:
                edges.append(stop)
        return list(pairwise(edges))

    def capacity(self, pattern: Pattern) -> int:
        """The places that a store needs so that no step overwrites a slot still to be read.

        It stops growing with the length of a clip.
        """
        starts, stops = torch.tensor(self.steps).T
        return int((stops - self._earliest(pattern, starts)).max())

    def window(self, pattern: Pattern, start: int, stop: int, capacity: int) -> Window:
        """The window of the slots from `start` to `stop`, which are whole steps."""
        if window := self._windows.get((pattern, start, stop, capacity)):
            return window
        with torch.inference_mode(False):  # sampling and training share windows
            offsets, bias = self.needed(pattern, start, stop)
            places, filled = (offsets + start) % capacity, min(stop, capacity)
            if len(places) <= filled * (1 - WORTH_GATHERING):
                window = Window(places, bias)
            else:
                window = Window(None, bias.new_full((len(bias), filled), -torch.inf).index_copy_(1, places, bias))
        if self.grid.frames == 1:
            self._windows[pattern, start, stop, capacity] = window
        return window

    def _earliest(self, pattern: Pattern, slots: Tensor) -> Tensor:
        """No slot before this one is seen from the step of each of `slots`."""
        back = self.order.step(torch.tensor(pattern.reach(self.grid)))
        return torch.searchsorted(self._steps, self._steps[slots] - back)

    def needed(self, pattern: Pattern, start: int, stop: int) -> tuple[Tensor, Tensor]:
        """The slots that any of these sees, counted from `start`, and the bias on them."""
        first = int(self._earliest(pattern, torch.tensor(start)))
        keys = self._positions[first:stop] - self._positions[start] * torch.tensor([1, 0, 0])
        shape = pattern, stop - start, keys.short().numpy().tobytes()  # in a long clip, each frame has the same again
        if shape not in self._needs:
            allowed = self.allows(pattern, keys[start - first :], keys)
            used = allowed.any(0).nonzero()[:, 0]
            bias = torch.where(allowed[:, used], 0.0, -torch.inf)
            self._needs[shape] = (used + first - start).to(self.device), bias.to(self.device)
        return self._needs[shape]


@lru_cache(maxsize=8)
def layout_of(grid: Grid, order: Order, device: torch.device) -> Layout:
    with torch.inference_mode(False):
        return Layout(grid, order, device)
