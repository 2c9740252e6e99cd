"""Run under torchrun by test_deepspeed: train each job in a folder's jobs.json, and keep each rank's last weights."""

import json
import os
import signal
import sys
from pathlib import Path

import torch.distributed as dist
from safetensors.torch import save_file

from genstudio import cli
from genstudio.training import loop

folder, rank, train_step = Path(sys.argv[1]), int(os.environ["RANK"]), loop._train_step
dist.init_process_group("gloo")
for name, stop_at, arguments in json.loads((folder / "jobs.json").read_text()):

    def step(task, engines, batches, budget, world, name=name, stop_at=stop_at):
        if budget.step == stop_at and rank == 1:
            signal.raise_signal(signal.SIGTERM)
        metrics = train_step(task, engines, batches, budget, world)
        weights = {key: value.clone() for key, value in engines["model"].weights().items()}
        save_file(weights, folder / f"{name}.{rank}")
        return metrics

    loop._train_step = step
    assert cli.run(arguments) == (0 if stop_at is None else 130), name
dist.barrier()
os._exit(0)  # every job has been checked; tearing down this many engines at exit is not reliable
