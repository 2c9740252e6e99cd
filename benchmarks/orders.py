"""What speed costs: the wavefront against raster order at equal training time, and bf16 against fp32 in sampling.

    python benchmarks/orders.py DATA --model DIR [--minutes M]

DATA must be too large to memorise. The model lends its tokenizer, and its scorer judges unranked samples.
"""

import argparse
import tempfile
from pathlib import Path

import torch

from genstudio.data.scan import scan
from genstudio.evaluation.report import evaluate
from genstudio.files.runs import read_metrics
from genstudio.models.generator import Generator
from genstudio.sampling.packing import pack
from genstudio.trainer import make_job
from genstudio.training.stage import Stage
from genstudio.training.start import run_job
from genstudio.training.world import World

ORDERS = {"raster": "order=raster", "row lag 2": "row_lag=2", "row lag 1": "row_lag=1"}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--minutes", type=float, default=1.5)
    arguments, cpu = parser.parse_args(), torch.device("cpu")
    for name, change in ORDERS.items():
        with tempfile.TemporaryDirectory() as out:
            settings = {"kind": "generator", "data": arguments.data, "out": out, "tokenizer": arguments.model}
            changes = [change, "width=128", "layers=4", "edits=false", "sketch=none"]
            exact = make_job(**settings, minutes=arguments.minutes, set=[*changes, "precision=fp32"])
            task = Stage(exact, "generator", scan(arguments.data), World(cpu, 0, 1)).task  # which fills the caches
            run_job(make_job(**settings, minutes=arguments.minutes, set=changes))
            fp32, bf16 = (
                task.validation_loss(pack(Generator.load(Path(out)), cpu, dtype))
                for dtype in (torch.float32, torch.bfloat16)
            )
            facts = evaluate(arguments.data, out, samples=1000, reranker=arguments.model).as_dict()
            scores = ", ".join(f"{key} {facts[key]}" for key in ("clip_score", "frechet_distance", "recall", "copies"))
            steps = read_metrics(Path(out))[-1]["step"]
            print(f"{name}: {steps} steps, validation loss {fp32:.4f}, in bf16 {bf16:.4f}; {scores}", flush=True)
