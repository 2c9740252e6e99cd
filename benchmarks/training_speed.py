"""Training `reference` against transformers' Llama of the same size: pictures a second, and time to a loss.

    python benchmarks/training_speed.py DATA --tokenizer DIR [--minutes 10]

The tokenizer is a `reference` one. Both models get the same codes, captions, held-out pictures and precision. The
rate is that of whole optimizer steps of 32, for each at its better setting, compiled or not. Then the Llama trains
with AdamW for --minutes, with a warm-up and a linear decay, and `genstudio train` gets a third of that time.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import peers
import torch
import torch.nn.functional as F

from genstudio.data.scan import scan
from genstudio.files.runs import read_metrics
from genstudio.hardware import keep_freed_memory, pick_dtype
from genstudio.trainer import make_job
from genstudio.training.batches import Draw
from genstudio.training.engine import TorchEngine
from genstudio.training.generator_task import GeneratorTask
from genstudio.training.stage import Stage
from genstudio.training.start import run_job
from genstudio.training.world import World

WORLD, BATCH = World(torch.device("cpu"), 0, 1), 32


class Llama:
    def __init__(self, task: GeneratorTask, precision: str, compiled: bool) -> None:
        torch.manual_seed(0)
        self.task, self.model = task, peers.llama(len(task.captions.vocabulary))
        self.half = pick_dtype(precision, WORLD.device) == torch.bfloat16
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 1e-3, (0.9, 0.95), weight_decay=0.01, fused=True)
        self.loss = torch.compile(self._loss) if compiled else self._loss

    def _loss(self, ids: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
        """Only the codes' logits are computed, so its larger vocabulary costs it nothing."""
        with torch.autocast("cpu", torch.bfloat16, self.half):
            hidden = self.model.model(torch.cat([ids + peers.CODES, codes[:, :-1]], 1), use_cache=False)[0]
            logits = F.linear(hidden[:, -codes.shape[1] :], self.model.lm_head.weight[: peers.CODES])
        return F.cross_entropy(logits.flatten(0, 1).float(), codes.flatten())

    def inputs(self, rows: np.ndarray, chance: torch.Tensor | None) -> tuple[torch.Tensor, torch.Tensor]:
        return self.task.captions.ids(self.task.captions.texts(rows, chance)), self.task.codes[rows].flatten(1).long()

    def step(self, rows: np.ndarray) -> None:
        for some in np.split(rows, len(rows) // 8):  # in passes of 8, which stay in the caches
            (self.loss(*self.inputs(some, torch.rand(8))) * 8 / len(rows)).backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()


def our_rate(stage: Stage, compiled: bool) -> float:
    task, rows = stage.task, stage.task.split.training[:BATCH]
    engine = TorchEngine(task.objectives()["model"], stage.recipe.train, WORLD, compiled)

    def step() -> None:
        for start in range(0, BATCH, 8):
            engine.accumulate(task.batch(Draw(rows, slice(start, start + 8), slice(0), (0,)), 0))
        engine.update()

    step()
    return BATCH / peers.fastest(step, 5)


def llama_rate(stage: Stage, compiled: bool) -> float:
    llama, rows = Llama(stage.task, stage.recipe.train.precision, compiled), stage.task.split.training[:BATCH]
    llama.step(rows[:8])
    return BATCH / peers.fastest(lambda: llama.step(rows), 5)


def llama_loss(task: GeneratorTask, minutes: float, compiled: bool) -> tuple[float, int]:
    """In steps of 8 pictures. Its compiling is not charged."""
    llama, random, steps = Llama(task, "auto", compiled), np.random.default_rng(0), 0
    llama.loss(*llama.inputs(task.split.training[:8], None)).backward()
    llama.optimizer.zero_grad()
    started = time.monotonic()
    while (spent := (time.monotonic() - started) / (60 * minutes)) < 1:
        steps += 1
        llama.optimizer.param_groups[0]["lr"] = 1e-3 * min(1, steps / 50, (1 - spent) / 0.6)
        llama.step(random.choice(task.split.training, 8))
    with torch.no_grad():
        rows = np.random.default_rng(0).permutation(task.split.held_out)[:256]
        return float(np.mean([llama._loss(*llama.inputs(row[None], None)) for row in rows])), steps


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--tokenizer", required=True)
    parser.add_argument("--minutes", type=float, default=10)
    arguments = parser.parse_args()
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as out:
        job = {
            "kind": "generator",
            "data": arguments.data,
            "out": out,
            "config": "reference",
            "tokenizer": arguments.tokenizer,
        }
        for precision, settings in (("fp32", [False]), ("auto", [False, True])):
            stage = Stage(
                make_job(**job, set=[f"precision={precision}", f"batch_size={BATCH}", "accumulate=4"]),
                "generator",
                scan(arguments.data),
                WORLD,
            )
            ours, theirs = ([rate(stage, compiled) for compiled in settings] for rate in (our_rate, llama_rate))
            rates = f"genstudio {np.round(ours, 1)}, Llama {np.round(theirs, 1)}"
            print(f"{precision}, compiled {settings}: {rates} pictures/s: {max(ours) / max(theirs):.2f}×", flush=True)
        if arguments.minutes:
            loss, steps = llama_loss(stage.task, arguments.minutes, theirs[1] > theirs[0])
            print(f"Llama: validation loss {loss:.3f} after {arguments.minutes:g} minutes, {steps} steps", flush=True)
            run_job(make_job(**job, minutes=arguments.minutes / 3))
            last = read_metrics(Path(out))[-1]
            print(f"genstudio: {last['val_loss']:.3f} after {last['seconds'] / 60:.1f} minutes, {last['step']} steps")


if __name__ == "__main__":
    main()
