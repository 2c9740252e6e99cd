"""`genstudio.train`: train in this process or in several, then write the report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from genstudio.config import parse
from genstudio.errors import StudioError
from genstudio.evaluation.report import evaluate
from genstudio.files.runs import RUN, read_metrics
from genstudio.files.store import read_json
from genstudio.progress import say
from genstudio.training.job import Job
from genstudio.training.launch import launch
from genstudio.training.start import check, run_job
from genstudio.training.world import World

# The report at the end of a run draws this many samples for each of the run's minutes, within these bounds.
SAMPLES_PER_MINUTE, FEWEST_SAMPLES, MOST_SAMPLES = 24, 32, 256


def train(
    kind: str,
    data: str | Path,
    out: str | Path,
    *,
    config: str | Path | None = None,
    set: Sequence[str] = (),
    minutes: float | None = None,
    steps: int | None = None,
    size: int | tuple[int, int] | None = None,
    frames: int | None = None,
    tokenizer: str | Path | None = None,
    init: str | Path | None = None,
    save_every: int | None = None,
    nproc: int = 1,
) -> Path:
    """Train a "tokenizer", "generator", "scorer", "all" three or a "critic", and give the folder.

    `set` holds "key=value" changes to the recipe. The same call again resumes the run; a larger budget extends it.
    """
    names = {"data": data, "out": out, "config": config, "tokenizer": tokenizer, "init": init}
    numbers = {"minutes": minutes, "steps": steps, "size": size, "frames": frames, "save_every": save_every}
    return train_job(make_job(kind=kind, set=set, **numbers, **names), nproc)


def make_job(**fields: Any) -> Job:
    return parse(Job, {key: str(value) if isinstance(value, Path) else value for key, value in fields.items()}, "train")


def train_job(job: Job, nproc: int = 1) -> Path:
    out = job.folder("generator")
    if nproc == 1:
        if run_job(job).rank != 0:
            return out
    elif World.launched_size() > 1:
        raise StudioError("--nproc starts ranks of its own; leave it out under torchrun or the deepspeed launcher")
    else:
        check(job, max(1, nproc))
        launch(job, nproc)
    minutes = max((row["seconds"] for row in read_metrics(out)), default=0) / 60
    samples = min(MOST_SAMPLES, max(FEWEST_SAMPLES, round(SAMPLES_PER_MINUTE * minutes)))
    samples = max(FEWEST_SAMPLES // 4, samples // read_json(out / RUN)["recipe"]["data"]["clip_frames"])
    report = evaluate(Path(job.data).expanduser(), out, samples=samples)
    for line in report.lines():
        say(line)
    return out
