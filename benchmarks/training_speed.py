"""Training the `reference` generator against a Llama of its size, on the same codes and captions.

    genstudio data stickers --out scenes --size 64 --scenes 30000
    genstudio train tokenizer scenes --config reference --minutes 1 --out tokenizer
    python benchmarks/training_speed.py scenes tokenizer rates|llama|ours

`rates` gives pictures a second, optimizer included. `llama` trains for ten minutes with AdamW, in its fastest form,
and `ours` for a third of that, reading the data included. Both compile from nothing within their time, and give the
loss on the same held-out pictures, in nats a code.
"""

import argparse
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from itertools import count
from pathlib import Path
from statistics import median

import numpy as np
import peers
import torch
import torch.nn.functional as F

from genstudio.data.scan import scan
from genstudio.files.runs import read_metrics
from genstudio.hardware import keep_freed_memory, pick_dtype
from genstudio.models.generator import Generator
from genstudio.sampling.packing import pack
from genstudio.trainer import make_job
from genstudio.training.batches import Batches, Draw
from genstudio.training.engine import TorchEngine
from genstudio.training.generator_task import GeneratorTask
from genstudio.training.job import Job
from genstudio.training.stage import Stage
from genstudio.training.start import run_job
from genstudio.training.world import World

WORLD, MINUTES, RATE, WARMUP, ROUNDS = World(torch.device("cpu"), 0, 1), 10, 1e-3, 20, 7


def task_of(job: Job) -> GeneratorTask:
    return Stage(job, "generator", scan(Path(job.data)), WORLD).task


def draws(task: GeneratorTask) -> Callable[[], Draw]:
    rows, steps = task.split.training, count()
    batches = Batches(rows, task.recipe.train, WORLD, np.zeros(len(rows), bool))
    return lambda: next(batches.at(next(steps)))


class Llama:
    def __init__(self, task: GeneratorTask, compiled: bool, attention: str) -> None:
        self.task, self.model, self.draw = task, peers.llama(task.spec.vocabulary_size), draws(task)
        self.model.set_attn_implementation(attention)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), RATE, (0.9, 0.99), fused=True)
        self.loss = torch.compile(self._loss, dynamic=False) if compiled else self._loss

    def _loss(self, ids: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
        codes, half = codes.flatten(1).long(), pick_dtype(self.task.recipe.train.precision, WORLD.device).itemsize == 2
        with torch.autocast("cpu", torch.bfloat16, half):
            hidden = self.model.model(torch.cat([peers.CODES + ids, codes[:, :-1]], 1), use_cache=False)[0]
            logits = F.linear(hidden[:, -codes.shape[1] :], self.model.lm_head.weight[: peers.CODES])
        return F.cross_entropy(logits.flatten(0, 1).float(), codes.flatten())

    def step(self, rate: float = 1) -> None:
        batch, self.optimizer.param_groups[0]["lr"] = self.task.batch(self.draw(), 0), RATE * rate
        self.loss(batch["ids"], batch["codes"]).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    @torch.no_grad()
    def validation_loss(self) -> float:
        task, rows = self.task, np.random.default_rng(0).permutation(self.task.split.held_out)[:256]
        batches = ((task.captions.ids(task.captions.texts(some)), task.codes[some]) for some in rows.reshape(-1, 16))
        return float(np.mean([self._loss(*batch).item() for batch in batches]))


def our_step(task: GeneratorTask, compiled: bool) -> Callable[[], object]:
    engine, draw = TorchEngine(task.objectives()["model"], task.recipe.train, WORLD, compiled), draws(task)
    return lambda: (engine.accumulate(task.batch(draw(), 0)), engine.update())


def rates(task_in: Callable[[str], GeneratorTask], precisions: list[str]) -> None:
    """All take their steps in turn, so that a change in the machine's pace meets them alike."""
    for precision in precisions:
        task, times = task_in(precision), defaultdict(list)
        steps = {"genstudio": our_step(task, False), "Llama": Llama(task, False, "sdpa").step}
        if precision != "fp32":
            steps["genstudio, compiled"] = our_step(task, True)
            steps |= {f"Llama, compiled, {kind}": Llama(task, True, kind).step for kind in ("sdpa", "eager")}
        for _ in range(ROUNDS):
            for name, step in steps.items():
                times[name].append(peers.typical(step, 1e-9))
        for name, own in times.items():
            print(f"{precision}: {name} {task.recipe.train.batch_size / median(own[2:]):.1f} a second", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("data")
    parser.add_argument("tokenizer")
    parser.add_argument("what", choices=["rates", "llama", "ours"])
    parser.add_argument("--set", nargs="*", default=[], help="changes to our recipe")
    parser.add_argument("--precisions", nargs="*", default=["auto", "fp32"], help="for the rates")
    arguments = parser.parse_args()
    keep_freed_memory(training=True)
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.what != "rates":
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{scratch}/compiled"

        def job(*changes: str, minutes: float = MINUTES) -> Job:
            given = {"data": arguments.data, "tokenizer": arguments.tokenizer, "out": f"{scratch}/{minutes}"}
            return make_job(kind="generator", config="reference", set=changes, minutes=minutes, **given)

        if arguments.what == "rates":
            rates(lambda precision: task_of(job(f"precision={precision}", *arguments.set)), arguments.precisions)
        elif arguments.what == "llama":
            llama, started, steps = Llama(task_of(job("batch_size=4")), True, "eager"), time.monotonic(), 0
            while (left := 1 - (time.monotonic() - started) / 60 / MINUTES) > 0:
                llama.step(min(1, (steps := steps + 1) / WARMUP, left / 0.6))
            print(f"Llama, {MINUTES} minutes: {steps} steps, loss {llama.validation_loss():.3f}")
        else:
            run_job(own := job("save_seconds=999", *arguments.set, minutes=MINUTES / 3))
            last = read_metrics(own.folder("generator"))[-1]
            print(f"genstudio, a third of that: {last['step']} steps, loss {last['val_loss']:.3f}", flush=True)
            task = task_of(job("precision=fp32"))
            for dtype in (torch.bfloat16, torch.float32):
                packed = pack(Generator.load(own.folder("generator")), WORLD.device, dtype)
                print(f"as sampled in {dtype}: loss {task.validation_loss(packed):.4f}")


if __name__ == "__main__":
    main()
