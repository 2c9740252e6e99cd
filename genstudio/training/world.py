"""The processes that train one model together. A lone process is a world of one."""

import datetime
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from genstudio.errors import StudioError, one_line
from genstudio.hardware import pick_device

T = TypeVar("T")

MEETING_FILE = "GENSTUDIO_MEETING_FILE"  # names the file through which the ranks of `--nproc` find each other
PARENT = "GENSTUDIO_PARENT"  # the id of a process that this one must not outlive
PATIENCE = datetime.timedelta(hours=12)  # ranks wait for the one that fills a cache; a dead one is noticed at once


def _end_with(launcher: int) -> None:
    """End this process when the one that started it is gone, even by `kill -9`."""

    def watch() -> None:
        while os.getppid() == launcher:
            time.sleep(0.25)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1

    @staticmethod
    def launched_size() -> int:
        """How many ranks a launcher started, by the environment that it gave this one."""
        return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1

    @classmethod
    @contextmanager
    def joined(cls, device: str | None, even_alone: bool = False) -> Iterator["World"]:
        """Join the other ranks, if a launcher started any. DeepSpeed wants a process group `even_alone`."""
        size = cls.launched_size()
        if size > 1 or PARENT in os.environ:
            _end_with(int(os.environ.get(PARENT, os.getppid())))
        if size == 1 and not even_alone:
            yield cls(pick_device(device))
            return
        rank, local = int(os.environ.get("RANK", 0)), os.environ.setdefault("LOCAL_RANK", "0")
        cuda = torch.cuda.is_available() and device != "cpu"
        chosen, backend = pick_device(f"cuda:{local}" if cuda else "cpu"), "cpu:gloo,cuda:nccl" if cuda else "gloo"
        if cuda:
            torch.cuda.set_device(chosen)
        with ExitStack() as stack:
            if not dist.is_initialized():  # a program that calls `train` may have a group of its own
                meeting = dist.FileStore(os.environ[MEETING_FILE], size) if MEETING_FILE in os.environ else None
                dist.init_process_group(
                    backend,
                    store=dist.HashStore() if size == 1 else meeting,
                    rank=rank,
                    world_size=size,
                    timeout=PATIENCE,
                )
                stack.callback(dist.destroy_process_group)
            yield cls(chosen, rank, size)

    def total(self, values: list[float]) -> list[float]:
        """Each value summed over the ranks."""
        if self.size == 1:
            return values
        tensor = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(tensor)
        return tensor.tolist()

    def gather(self, rows: Tensor) -> Tensor:
        """Every rank's rows, in rank order, with gradients flowing back to where they came from."""
        return rows if self.size == 1 else _Gather.apply(rows)

    def each(self, work: Callable[[], T]) -> T:
        """Do `work` on every rank. If it fails on one it fails on all, so that none is left waiting."""
        if self.size == 1:
            return work()
        failure = None
        try:
            result = work()
        except (StudioError, OSError) as error:
            failure = one_line(error)
        failures: list[str | None] = [None] * self.size
        dist.all_gather_object(failures, failure)
        if any(failures):
            raise StudioError(next(filter(None, failures)))
        return result

    def first(self, work: Callable[[], object]) -> None:
        """Do `work` on the first rank while the others wait."""
        self.each(lambda: work() if self.rank == 0 else None)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(context: object, rows: Tensor) -> Tensor:
        pieces = [torch.empty_like(rows) for _ in range(dist.get_world_size())]
        dist.all_gather(pieces, rows.contiguous())
        return torch.cat(pieces)

    @staticmethod
    def backward(context: object, gradient: Tensor) -> Tensor:
        gradient = gradient.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(gradient)
        return gradient.chunk(dist.get_world_size())[dist.get_rank()]
