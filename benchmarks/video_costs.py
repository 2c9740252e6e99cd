"""What clips cost: attention patterns at equal training time, one step of `reference-video`, and long clips.

    python benchmarks/video_costs.py CLIPS --tokenizer DIR [--minutes M]

Each figure comes from a process of its own, whose peak resident memory it gives. The tokenizer must have stride 4, so
that 10 frames of 64 px are 10×16×16 codes. The three patterns share every other setting, and are not compiled.
"""

import argparse
import resource
import tempfile
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import psutil
import torch

from genstudio import Settings
from genstudio.files.runs import read_metrics
from genstudio.sampling.artist import Artist
from genstudio.sampling.packing import sampling_dtype
from genstudio.sampling.sampler import draw
from genstudio.trainer import make_job
from genstudio.training.start import run_job


def peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def trained(out: Path, **job: Any) -> str:
    run_job(make_job(kind="generator", out=out, size=64, frames=10, **job))
    last = read_metrics(out)[-1]
    pace = f"{last['step']} steps of {last['seconds'] / last['step']:.2f} s"
    return f"validation loss {last['val_loss']:.3f}, {pace}, peak {peak_gb():.2f} GB"


@torch.inference_mode()
def sampled(folder: Path, frames: int) -> str:
    """Codes only, so that the frames' own memory does not count."""
    cpu, process = torch.device("cpu"), psutil.Process()
    artist = Artist.load(folder, cpu, sampling_dtype("auto", cpu))
    ids, empty = artist.vocabulary.encode(["a fox", ""], artist.generator.config.text_length)[:, None]
    times, most = [], 0
    for _ in range(3):
        started = time.perf_counter()
        deque(draw(artist.generator, ids, empty, [0], Settings(), frames), maxlen=0)
        times.append(time.perf_counter() - started)
    for _ in draw(artist.generator, ids, empty, [0], Settings(), frames):
        most = max(most, process.memory_info().rss)
    return f"{min(times):.2f} s, {most / 2**30:.3f} GB while drawing"


def alone(work: Any, *arguments: Any, **options: Any) -> str:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments, **options).result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("clips")
    parser.add_argument("--tokenizer", required=True)
    parser.add_argument("--minutes", type=float, default=1.25)
    arguments = parser.parse_args()
    common = {"data": arguments.clips, "tokenizer": arguments.tokenizer}
    with tempfile.TemporaryDirectory() as scratch:
        large = Path(scratch) / "reference"
        print(
            "reference-video:", alone(trained, large, config="reference-video", steps=2, set=["batch_size=2"], **common)
        )
        for frames in (8, 80):
            print(f"{frames} frames:", alone(sampled, large, frames), flush=True)
        for name in ("nearby", "godiva", "full"):
            changes = [
                f"schedule={name}",
                "width=128",
                "heads=2",
                "layers=3",
                "batch_size=1",
                "edits=false",
                "sketch=none",
            ]
            job = {"config": "video", "minutes": arguments.minutes, "set": changes}
            print(f"{name}:", alone(trained, Path(scratch) / name, **job, **common), flush=True)
