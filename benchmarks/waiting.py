"""What a person waits for, with the starter: whole commands on small and large inputs, and a click on the page.

    python benchmarks/waiting.py

It needs Playwright and Chromium. The browser runs on the same cores as the server.
"""

import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

from genstudio.files.saving import write_mp4

GENSTUDIO = [sys.executable, "-m", "genstudio"]
PROMPTS = ["a fox", "a rocket", "an owl", "a pizza", "a guitar", "a cactus", "a whale"]
COMMANDS = {  # and how many runs give the median
    "--help": 3,
    "sample 'a fox' --out out": 3,
    "sample 'a fox' --out out --reranker critic": 3,
    "ask small.png 'what colour is it?'": 3,
    "sample 'a fox' --out out --reranker google/siglip-base-patch16-224": 1,
    "sample 'a fox moving left' --frames 8 --out out": 3,
    "sample bouncing --image small.png --frames 80 --out out": 3,
    "sample purple --image small.png --mask mask.png --out out": 3,
    "sample purple --image large.jpg --mask mask.png --out out": 1,
    "sample blue --image large.jpg --recolour --out out": 1,
    "sample --prompts prompts.txt --candidates 1 --out list": 1,
    "data inspect photos": 1,
    "train generator photos --out run --steps 1": 1,
    "search photos 'a fox'": 1,
    "caption stickers": 1,
    "data inspect short.mp4": 1,
    "data inspect long.mp4": 1,
}
SHOWN = """() => {
    const pictures = [...document.querySelectorAll('#results img')];
    const own = pictures.filter(each => each.src.includes(window.wanted) && each.complete && each.naturalWidth);
    return own.length == 4;
}"""


def seconds(*command: object, runs: int = 3) -> float:
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        subprocess.run(list(map(str, command)), check=True, capture_output=True)
        times.append(time.perf_counter() - started)
    return median(times)


def clicks(out: str) -> list[float]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = subprocess.Popen(
        [*GENSTUDIO, "ui", f"--port={port}", f"--out={out}", "--no-browser"], stdout=subprocess.PIPE
    )
    times = []
    try:
        assert server.stdout and server.stdout.readline()
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(f"http://127.0.0.1:{port}")
            for prompt in PROMPTS:
                page.get_by_label("Prompt", exact=True).fill(prompt)
                page.evaluate("name => window.wanted = name", f"/{prompt.replace(' ', '-')}-")
                page.wait_for_timeout(1000)
                started = time.perf_counter()
                page.get_by_role("button", name="Generate", exact=True).click()
                page.wait_for_function(SHOWN, polling=20)
                times.append(time.perf_counter() - started)
    finally:
        server.terminate()
        server.wait()
    return times


def write_inputs(folder: Path) -> None:
    """Blotches that no model or reader was tuned to: pictures, a mask, two videos and a list of prompts."""
    blotches = Image.fromarray(np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8))
    for name, size in (("small.png", (200, 150)), ("large.jpg", (4000, 3000))):
        blotches.resize(size, Image.Resampling.BICUBIC).save(folder / name)
    for number in range(1000):
        (place := folder / "photos" / f"class {'abcd'[number % 4]}").mkdir(parents=True, exist_ok=True)
        blotches.resize((1024, 768), Image.Resampling.BICUBIC).rotate(number / 3).save(place / f"{number}.jpg")
    Image.fromarray(np.pad(np.full((4, 4), 255, np.uint8), 4)).save(folder / "mask.png")
    for name, size, count in (("short.mp4", (320, 240), 60), ("long.mp4", (1920, 1080), 600)):
        frame = np.asarray(blotches.resize(size, Image.Resampling.BICUBIC))
        write_mp4(folder / name, (np.roll(frame, 4 * number, 1) for number in range(count)), 30)
    (folder / "prompts.txt").write_text("".join(f"{PROMPTS[number % 7]}\n" for number in range(1000)))


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        write_inputs(folder := Path(name))
        os.chdir(folder)
        os.environ["GENSTUDIO_CACHE"] = str(folder / "cache")
        print(f"import torch: {seconds(sys.executable, '-c', 'import torch'):.2f} s")
        for command, runs in COMMANDS.items():
            if command.startswith("caption"):  # the list's pictures, with nothing that names them
                Path("stickers").mkdir()
                for number, path in enumerate(Path("list").glob("*.png")):
                    Image.open(path).save(f"stickers/{number}.jpg")
            print(f"{command}: {seconds(*GENSTUDIO, *shlex.split(command), runs=runs):.2f} s", flush=True)
        times = clicks("out")
        print(f"click to pictures: first {times[0]:.2f} s, median {median(times):.2f} s, worst {max(times):.2f} s")


if __name__ == "__main__":
    main()
