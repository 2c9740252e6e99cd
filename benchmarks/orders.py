"""What speed costs: the wavefront against raster order at equal training time, and bf16 against fp32.

    python benchmarks/orders.py DATA TOKENIZER [--minutes M]

The data and the tokenizer are those of `training_speed.py`. Each order trains 3 layers of width 128 and sees no picture
twice. The starter's scorer judges 256 unranked samples.
"""

import argparse
import tempfile
from pathlib import Path

import msgspec
from training_speed import task_of

from genstudio.evaluation.report import evaluate
from genstudio.files.runs import read_metrics
from genstudio.files.store import STARTER
from genstudio.models.generator import Generator
from genstudio.trainer import make_job
from genstudio.training.start import run_job

SMALL = ("width=128", "layers=3", "heads=2", "mlp_ratio=4", "batch_size=8", "save_seconds=999", "compile=false")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("tokenizer")
    parser.add_argument("--minutes", type=float, default=2)
    arguments = vars(parser.parse_args())
    for order in ("order=raster", "row_lag=2", "row_lag=1"):
        with tempfile.TemporaryDirectory() as out:
            run_job(job := make_job(kind="generator", config="reference", set=(*SMALL, order), out=out, **arguments))
            task, generator, losses = task_of(job), Generator.load(Path(out)), {}
            for precision in ("fp32", "bf16"):
                train = msgspec.structs.replace(task.recipe.train, precision=precision)
                task.recipe = msgspec.structs.replace(task.recipe, train=train)
                losses[precision] = round(task.validation_loss(generator), 4)
            report = evaluate(arguments["data"], out, reranker=str(STARTER / "scorer")).as_dict()
            figures = {key: value for key, value in report.items() if isinstance(value, float)}
            print(f"{order}: {read_metrics(Path(out))[-1]['step']} steps, loss {losses}, {figures}", flush=True)


if __name__ == "__main__":
    main()
