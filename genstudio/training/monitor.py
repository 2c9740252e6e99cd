"""What a run shows while it trains: the progress bar, `metrics.jsonl`, and TensorBoard if asked."""

import datetime
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from statistics import fmean
from typing import Any

from genstudio.progress import progress_bar, say
from genstudio.training.budget import Budget
from genstudio.training.run import Run


class Monitor:
    def __init__(self, kind: str, run: Run, budget: Budget) -> None:
        self.kind, self.run, self.budget = kind, run, budget
        self._recent: dict[str, list[float]] = defaultdict(list)
        self._mark, self._pace = (budget.step, budget.seconds), 0.0
        self._bar = progress_bar(time_left=False)
        self._line = self._bar.add_task(f"{kind}: starting", total=1)
        self._board: Any = None

    @contextmanager
    def showing(self, writes: bool) -> Iterator[None]:
        with ExitStack() as stack:
            if writes and self.budget.config.tensorboard:
                from torch.utils.tensorboard import SummaryWriter

                writer = SummaryWriter(self.run.folder / "tensorboard", purge_step=self.budget.step + 1)
                self._board = stack.enter_context(writer)
            stack.enter_context(self._bar)
            yield

    @property
    def loss(self) -> float:
        return fmean(self._recent["loss"])

    def note(self, metrics: dict[str, float]) -> None:
        """Take in one step."""
        for name, value in metrics.items():
            self._recent[name].append(value)
        self._pace = (self.budget.seconds - self._mark[1]) / max(1, self.budget.step - self._mark[0])
        text = f"{self._where()}, loss {self.loss:.4g}, {self._time_left()}"
        self._bar.update(self._line, completed=self.budget.progress, description=text)

    def write(self, reviewed: dict[str, float] | None = None) -> None:
        """Log the means since the last row. A save, which comes with its review, is also said aloud."""
        row = {name: fmean(values) for name, values in self._recent.items()} | (reviewed or {})
        self.run.log({"step": self.budget.step, "seconds": round(self.budget.seconds, 2), **row})
        self._recent.clear()
        self._mark = self.budget.step, self.budget.seconds
        for name, value in row.items() if self._board else ():
            self._board.add_scalar(name, value, self.budget.step)
        if reviewed is not None:
            shown = ", ".join(f"{name} {row[name]:.4g}" for name in ("loss", *reviewed))
            say(f"{self._where()}, {shown}" + (f", {self._time_left()}" if self.budget.progress < 1 else ""))

    def _where(self) -> str:
        return f"{self.kind}: step {self.budget.step:,}"

    def _time_left(self) -> str:
        return f"{datetime.timedelta(seconds=round(self.budget.seconds_left(self._pace)))} left"
