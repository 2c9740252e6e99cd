"""What a person waits for: help, a first picture from the command line, and four ranked pictures on the page.

    python benchmarks/waiting.py

It needs Playwright and Chromium. The browser runs on the same cores as the server.
"""

import shutil
import socket
import subprocess
import sys
import tempfile
import time
from statistics import median

from playwright.sync_api import sync_playwright

GENSTUDIO = [sys.executable, "-m", "genstudio"]
PROMPTS = ["a fox", "a rocket", "an owl", "a pizza", "a guitar", "a cactus", "a whale"]
SHOWN = """() => {
    const pictures = [...document.querySelectorAll('#results img')];
    const own = pictures.filter(each => each.src.includes(window.wanted) && each.complete && each.naturalWidth);
    return own.length == 4;
}"""


def seconds(*command: str) -> float:
    times = []
    for _ in range(5):
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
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


def main() -> None:
    with tempfile.TemporaryDirectory() as out:
        print(f"genstudio --help: {seconds(*GENSTUDIO, '--help'):.2f} s")
        print(f"import torch: {seconds(sys.executable, '-c', 'import torch'):.2f} s")
        print(f"genstudio sample, 4 of 16: {seconds(*GENSTUDIO, 'sample', 'a fox', '--out', out):.2f} s")
        times = clicks(out)
        print(f"click to pictures: first {times[0]:.2f} s, median {median(times):.2f} s, worst {max(times):.2f} s")


if __name__ == "__main__":
    main()
