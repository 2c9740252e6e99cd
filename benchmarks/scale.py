"""How start-up time and peak memory grow with the data, and with the number of prompts.

    python benchmarks/scale.py SCRATCH_FOLDER [pictures] [prompts]

The pictures are 64 px JPEG files, each with a caption of its own in a sidecar. It takes about 7 GB of disk.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

WORDS = "red green blue fox cat owl tree house boat small large above below beside".split()  # noqa: SIM905


def measure(label: str, scratch: Path, *arguments: object) -> None:
    environment = os.environ | {"GENSTUDIO_CACHE": str(scratch / "cache")}
    started = time.perf_counter()
    command = [sys.executable, "-m", "genstudio", *map(str, arguments)]
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    print(f"{label}: {time.perf_counter() - started:.1f} s, {usage.ru_maxrss / 2**20:.2f} GB", flush=True)


def write_pictures(folder: Path, count: int) -> Path:
    random = np.random.default_rng(0)
    for number in range(0 if folder.exists() else count):
        path = folder / f"{number // 1000:05d}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8)).resize((64, 64), Image.Resampling.BILINEAR).save(
            path
        )
        path.with_suffix(".txt").write_text(" ".join(WORDS[index] for index in random.integers(len(WORDS), size=8)))
    return folder


def pictures(scratch: Path) -> None:
    """A run of one step, report included, is all start-up."""
    for count in (20_000, 200_000):
        data = write_pictures(scratch / f"pictures-{count}", count)
        for caches in ("empty", "filled"):
            out = scratch / f"run-{count}-{caches}"
            measure(
                f"{count:,} pictures, caches {caches}",
                scratch,
                "train",
                "generator",
                data,
                "--steps=1",
                "--size=64",
                "--out",
                out,
            )


def prompts(scratch: Path) -> None:
    random = np.random.default_rng(0)
    for count in (1_000, 10_000):
        path = scratch / f"prompts-{count}.txt"
        path.write_text("\n".join(" ".join(random.choice(WORDS, 3)) for _ in range(count)))
        measure(
            f"{count:,} prompts",
            scratch,
            "sample",
            "--prompts",
            path,
            "--candidates=1",
            "--out",
            scratch / f"out-{count}",
        )


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for part in sys.argv[2:] or ("pictures", "prompts"):
        {"pictures": pictures, "prompts": prompts}[part](Path(sys.argv[1]))
