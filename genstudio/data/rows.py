"""A memory-mapped table of equal rows, whose pages do not pile up in the reader's memory."""

import mmap
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

CHUNK_BYTES = 2**23


class Rows:
    def __init__(self, path: Path, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        """`shape` is that of one row."""
        with path.open("rb") as file:
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._table = np.frombuffer(self._map, dtype).reshape(-1, *shape)
        self.shape = shape

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        copy = self._table[rows]
        if hasattr(mmap, "MADV_DONTNEED"):  # the system keeps the pages cached; this process lets go of them
            self._map.madvise(mmap.MADV_DONTNEED)
        return torch.from_numpy(copy)

    def chunks(self, rows: np.ndarray | None = None) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Row numbers and their contents, a few megabytes at a time."""
        rows = np.arange(len(self)) if rows is None else rows
        size = max(1, CHUNK_BYTES // self._table[0].nbytes)
        for start in range(0, len(rows), size):
            yield rows[start : start + size], self[rows[start : start + size]]
