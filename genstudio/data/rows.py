"""Runs of frames in a memory-mapped table, whose pages do not pile up in the reader's memory."""

import mmap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

CHUNK_BYTES = 2**23


@dataclass(frozen=True)
class Rows:
    """Row r is `lengths[r]` frames of the table, from `starts[r]` on and `step` apart."""

    mapped: mmap.mmap
    table: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    frames: int  # of a full row
    step: int = 1

    @classmethod
    def open(
        cls, path: Path, shape: tuple[int, ...], dtype: DTypeLike, starts: np.ndarray, lengths: np.ndarray, step: int
    ) -> "Rows":
        """`shape` is that of a full row."""
        with path.open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return cls(mapped, np.frombuffer(mapped, dtype).reshape(-1, *shape[1:]), starts, lengths, shape[0], step)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.frames, *self.table.shape[1:]

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        """[B, T, ...]. T is 1 if all are pictures; otherwise a short row repeats its last frame."""
        lengths = self.lengths[rows][:, None]
        return self.read(rows, np.minimum(np.arange(self.frames if (lengths > 1).any() else 1), lengths - 1))

    def one_frame(self, rows: np.ndarray, chance: Tensor) -> Tensor:
        """[B, 1, ...]: of each row, the frame that `chance` [B] falls on."""
        return self.read(rows, (chance.double().numpy() * self.lengths[rows]).astype(int)[:, None])

    def stills(self) -> "Rows":
        """The first frame of each row."""
        return replace(self, lengths=np.ones_like(self.lengths), frames=1)

    def channels(self, part: slice) -> "Rows":
        return replace(self, table=self.table[..., part])

    def chunks(self, rows: np.ndarray | None = None) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Row numbers and their contents, a few megabytes at a time."""
        rows = np.arange(len(self)) if rows is None else rows
        size = max(1, CHUNK_BYTES // (self.frames * self.table[0].nbytes))
        for start in range(0, len(rows), size):
            yield rows[start : start + size], self[rows[start : start + size]]

    def read(self, rows: np.ndarray, times: np.ndarray) -> Tensor:
        """The frames `times` [B, T] after the start of each row."""
        copy = self.table[self.starts[rows][:, None] + self.step * times]
        if hasattr(mmap, "MADV_DONTNEED"):  # the system keeps the pages cached; this process lets go of them
            self.mapped.madvise(mmap.MADV_DONTNEED)
        return torch.from_numpy(copy)
