"""The Train tab: it runs `genstudio train all` as a process of its own, and shows the run's folder as it fills."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

import gradio as gr

from genstudio.errors import StudioError, one_line
from genstudio.files.curves import run_curves
from genstudio.files.pictures import read_picture
from genstudio.files.runs import latest_preview
from genstudio.page.workshop import QUIET, Workshop, message
from genstudio.training.world import PARENT

SAVE_SECONDS = 30  # each save brings a preview


class Training:
    """The one run that this server has started, if any. It outlives a closed tab, but not the server."""

    def __init__(self, log: Path) -> None:
        self.log, self.started = log, 0.0
        self.out: Path | None = None
        self.process: subprocess.Popen[bytes] | None = None

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def start(self, data: str, out: str, minutes: float | None) -> None:
        if self.running:
            raise StudioError("a run is under way; stop it first")
        if not data.strip() or not out.strip() or not minutes:
            raise StudioError("give the folder of pictures, the minutes, and a folder for the model")
        # File managers copy a path with quotes around it.
        source, self.out = (Path(text.strip().strip("\"'")).expanduser().absolute() for text in (data, out))
        options = [f"--out={self.out}", f"--minutes={minutes}", f"--set=train.save_seconds={SAVE_SECONDS}"]
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "genstudio", "train", "all", str(source), *options],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | {PARENT: str(os.getpid())},
            )
        self.started = time.monotonic()

    def stop(self) -> None:
        if self.process and self.running:
            self.process.send_signal(signal.SIGTERM)

    def close(self) -> None:
        self.stop()
        if self.process:
            self.process.wait()

    def status(self) -> str:
        if self.process is None:
            return message()
        lines = self.log.read_text(errors="replace").splitlines()
        if self.running:
            minutes, seconds = divmod(round(time.monotonic() - self.started), 60)
            return message(f"Training for {minutes}:{seconds:02d}.", *lines[-4:])
        if self.process.returncode in (130, -signal.SIGTERM):
            return message("Stopped. Start again to resume.")
        if self.process.returncode:
            return message(
                *(line.removeprefix("genstudio: ") for line in lines[-1:] or ["the run was killed"]), problem=True
            )
        return message(
            "Finished.", *lines[max((i + 1 for i, line in enumerate(lines) if ": step " in line), default=0) :]
        )


def train_tab(
    shop: Workshop,
    training: Training,
    page: gr.Blocks,
    tabs: gr.Tabs,
    choosing: Callable[[str], dict[Any, Any]],
    follow_model: list[Any],
) -> None:
    """`choosing` gives the updates to `follow_model` that switch the page to a model."""
    gr.Markdown("Captions can be `x.txt` beside `x.jpg`, the names of folders, or a metadata file.")
    with gr.Row(equal_height=True):
        data = gr.Textbox(label="Folder of pictures or clips", placeholder="~/Pictures/birds", max_lines=1, scale=3)
        minutes = gr.Number(10, label="Minutes", scale=1)
        out = gr.Textbox("my-model", label="Folder for the model", max_lines=1, scale=2)
    with gr.Row():
        start, stop = gr.Button("Start training", variant="primary"), gr.Button("Stop training")
        use = gr.Button("Draw with this model")
    status, charts = gr.HTML(padding=False, elem_id="training"), gr.HTML(padding=False)
    preview = gr.Image(label="The latest preview", format="png", interactive=False, buttons=["download"], visible=False)

    async def watch() -> AsyncIterator[dict[Any, Any]]:
        """Follow the run to its end."""
        shown = None
        while True:
            running, updates = training.running, {status: training.status()}
            if training.out:
                updates[charts] = run_curves(training.out)
                previews = (latest_preview(training.out / part) for part in ("", "scorer", "tokenizer"))
                if (newest := next(filter(None, previews), None)) and newest != shown:
                    updates[preview], shown = gr.Image(read_picture(newest), visible=True), newest
            yield updates
            if not running:
                return
            await asyncio.sleep(1)

    async def begin(source: str, target: str, length: float | None) -> AsyncIterator[dict[Any, Any]]:
        try:
            training.start(source, target, length)
        except (StudioError, OSError, ValueError) as error:
            yield {status: message(one_line(error), problem=True)}
            return
        yield {preview: gr.Image(visible=False)}
        async for updates in watch():
            yield updates

    async def adopt() -> dict[Any, Any]:
        if training.out is None or not latest_preview(training.out):
            return {
                status: message(
                    "there is no generator yet; it trains last, after the tokenizer and the scorer", problem=True
                )
            }
        try:
            name = await shop.compute(shop.add, training.out)
        except StudioError as error:
            return {status: message(str(error), problem=True)}
        return {**choosing(name), tabs: gr.Tabs(selected="generate")}

    view = [status, charts, preview]
    start.click(begin, [data, out, minutes], view, trigger_mode="multiple", concurrency_limit=None, **QUIET)
    stop.click(training.stop, **QUIET)
    page.load(watch, None, view, concurrency_limit=None, **QUIET)
    use.click(adopt, None, [*follow_model, tabs, status], **QUIET)
