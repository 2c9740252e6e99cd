"""The training loop. It knows no kind of model and no kind of engine."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from genstudio.files.cards import write_card
from genstudio.files.disk import replacing, writable_folder
from genstudio.files.runs import PREVIEWS, read_metrics
from genstudio.training import checkpoints
from genstudio.training.batches import Batches
from genstudio.training.budget import Budget
from genstudio.training.engine import Engine
from genstudio.training.monitor import Monitor
from genstudio.training.run import Run, State
from genstudio.training.task import Task, Tensors
from genstudio.training.world import World

LOG_EVERY = 20  # steps


class Stopped(KeyboardInterrupt):
    """A signal ended the run, after a save."""


def fit(task: Task, engines: dict[str, Engine], run: Run, world: World, started: float) -> None:
    """Train until the budget is spent. Time counts from `started`, a reading of `time.monotonic`."""
    config, state = engines["model"].config, run.state()
    budget = Budget(config, state.step, state.seconds)
    rows, monitor = task.split.training, Monitor(task.kind, run, budget)
    batches = Batches(rows, config, world, task.dataset.pixels.lengths[rows] > 1)
    last_save = time.monotonic()
    if state.step:
        weights = engines["model"].weights()
        world.first(lambda: _catch_up(task, weights, run, monitor))
    with catching_signals() as signalled, monitor.showing(writes=world.rank == 0):
        while budget.progress < 1:
            metrics = _train_step(task, engines, batches, budget, world)
            # The ranks act on shared numbers only, so that they all save and stop at the same step.
            now = time.monotonic() * (world.rank == 0)
            own = [now and now - started, now and now - last_save, signalled.is_set(), *metrics.values()]
            elapsed, unsaved, stop, *sums = world.total(own)
            budget.step, budget.seconds = budget.step + 1, state.seconds + elapsed
            if not all(map(math.isfinite, sums)):
                raise checkpoints.diverged(run, f"the loss is {sum(sums)} at step {budget.step:,}")
            monitor.note({name: total / world.size for name, total in zip(metrics, sums, strict=True)})
            due = budget.step % config.save_every == 0 if config.save_every else unsaved > config.save_seconds
            if due or stop or budget.progress >= 1:
                saved = State(budget.step, budget.seconds, engines["model"].name, monitor.loss)
                weights = checkpoints.save(run, engines, saved, world)
                world.first(lambda: _publish(task, weights, run, monitor))  # noqa: B023
                last_save = time.monotonic()
            elif budget.step % LOG_EVERY == 0 and world.rank == 0:
                monitor.write()
            if stop or (budget.progress >= 1 and any(world.total([signalled.is_set()]))):  # or during the last save
                raise Stopped(f"Stopped and saved at step {budget.step:,}. The same command resumes from there.")


def _train_step(
    task: Task, engines: dict[str, Engine], batches: Batches, budget: Budget, world: World
) -> dict[str, float]:
    torch.manual_seed(hash((budget.config.seed, budget.step, world.rank)))  # for noise inside a network
    metrics: dict[str, float] = {}
    for engine in engines.values():
        engine.set_rate(budget.rate)
        if engine.objective.follow:
            engine.objective.follow(engine.weights())
    for draw in batches.at(budget.step):
        batch = {key: value.to(world.device) for key, value in task.batch(draw, budget.progress).items()}
        for name, engine in engines.items():
            for key, value in engine.accumulate(batch).items():
                if value.ndim:
                    batch[key] = value
                else:
                    label = key if name == "model" else f"{name}_{key}"
                    metrics[label] = metrics.get(label, 0.0) + value.item() / budget.config.accumulate
    for engine in engines.values():
        engine.update()
    return metrics


def _catch_up(task: Task, weights: Tensors, run: Run, monitor: Monitor) -> None:
    """A run may have been killed after a checkpoint, and before the model and the metrics that go with it."""
    if any(row["step"] == monitor.budget.step for row in read_metrics(run.folder)):
        task.export(run.folder, weights)
    else:
        monitor.note({"loss": run.state().loss})
        _publish(task, weights, run, monitor)


def _publish(task: Task, weights: Tensors, run: Run, monitor: Monitor) -> None:
    task.export(run.folder, weights)
    metrics, sheet = task.review(run.folder)
    monitor.write(metrics)
    write_card(run.folder)
    with replacing(writable_folder(run.folder / PREVIEWS) / f"{monitor.budget.step:06d}.png") as scratch:
        sheet.save(scratch, "PNG", compress_level=3)


@contextmanager
def catching_signals() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM ask for a save and a stop. A second Ctrl-C, a while after, stops at once."""
    signalled, times = threading.Event(), []

    def note(number: int, frame: object) -> None:
        times.append(time.monotonic())
        if number == signal.SIGINT and times[-1] > times[0] + 1:  # a launcher repeats the first one
            raise KeyboardInterrupt
        signalled.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, note) for number in numbers}
    try:
        yield signalled
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
