"""The first tab: a prompt, and ranked pictures."""

import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import astuple
from pathlib import Path
from typing import Any

import gradio as gr

from genstudio.batch.manifest import request_key
from genstudio.errors import StudioError, one_line
from genstudio.files.parameters import read_parameters
from genstudio.files.store import STARTER
from genstudio.page.workshop import QUIET, Workshop, message
from genstudio.settings import Request, Settings
from genstudio.studio import Progress, Studio

EXAMPLES = ["a fox", "a rocket", "a strawberry", "an owl", "a birthday cake", "a tractor", "a penguin, noto style"]
MAX_COUNT, MAX_CANDIDATES, HISTORY = 16, 256, 96
PREVIEW_SECONDS = 0.15
AT_ONCE = 4  # people whose requests take turns; the rest wait in the queue


class GenerateTab:
    def __init__(self, shop: Workshop, page: gr.Blocks) -> None:
        self.shop = shop
        self._lay_out(shop.studio(shop.first))
        self._connect(page)

    def _lay_out(self, studio: Studio) -> None:
        self.model = gr.Dropdown(
            [self.shop.first], value=self.shop.first, label="Model", visible="hidden", allow_custom_value=True
        )
        with gr.Row(equal_height=True):
            self.prompt = gr.Textbox(label="Prompt", placeholder="a fox", autofocus=True, max_lines=1, scale=8)
            self.start = gr.Button("Generate", variant="primary", min_width=120)
            self.stop = gr.Button("Stop", min_width=80)
        self.examples = gr.Dataset(components=[self.prompt], samples=_examples(studio), label="Examples")
        self.status = gr.HTML(message(), padding=False)
        self.gallery = gr.Gallery(label="Best first", columns=4, elem_id="results", **_GALLERY)
        with gr.Row():
            self.reuse = gr.Button("Reuse the chosen picture's seed", size="sm")
            self.reset = gr.Button("Reset to random seeds", size="sm")
        with gr.Accordion("Settings", open=False):
            with gr.Row():
                count = gr.Slider(1, MAX_COUNT, 4, step=1, label="Pictures")
                candidates = gr.Slider(1, MAX_CANDIDATES, 16, step=1, label="Candidates", info="Drawn, then ranked")
                seed = gr.Number(-1, precision=0, label="Seed", info="-1 is random; candidate i uses seed + i")
            with gr.Row():
                guidance = gr.Number(_usual_guidance(studio), step=0.5, label="Guidance", info="1 is none")
                temperature = gr.Number(
                    Settings.temperature, step=0.1, label="Temperature", info="0 takes the likeliest"
                )
                top_k = gr.Number(Settings.top_k, precision=0, label="Top-k", info="0 is off")
                top_p = gr.Number(Settings.top_p, step=0.05, label="Top-p", info="1 is off")
                min_p = gr.Number(Settings.min_p, step=0.05, label="Min-p", info="0 is off")
            negative = gr.Textbox(label="Steer away from", max_lines=1)
        self.guidance = guidance
        self.settings = [count, candidates, seed, guidance, negative, temperature, top_k, top_p, min_p]
        self.dropped = gr.File(label="Drop a PNG here to restore its settings", height=90, elem_id="restore")
        self.past = gr.Gallery(label="History", columns=8, elem_id="history", **_GALLERY)
        # The secret is fixed so that a browser's history also outlasts the server.
        self.history = gr.BrowserState([], storage_key="genstudio-history", secret="genstudio")
        self.chosen = gr.State("")

    def _connect(self, page: gr.Blocks) -> None:
        form = [self.prompt, *self.settings, self.status]
        drawing = gr.on(
            [self.start.click, self.prompt.submit],
            self.generate,
            [self.model, self.prompt, *self.settings, self.history],
            [self.gallery, self.status, self.chosen, self.history, self.past],
            concurrency_limit=AT_ONCE,
            show_progress="hidden",
            api_name="generate",
        )
        self.stop.click(lambda: message("Stopped."), None, self.status, cancels=[drawing], **QUIET)
        self.examples.click(lambda example: example[0], self.examples, self.prompt, **QUIET)
        self.model.input(self.choosing, self.model, [self.model, self.examples, self.guidance], **QUIET)
        for gallery in (self.gallery, self.past):
            gallery.select(_name_of_selected, None, self.chosen, **QUIET)
        self.reuse.click(self.reuse_seed, [self.model, self.chosen], form, **QUIET)
        self.reset.click(lambda: [*(each.value for each in self.settings), message()], None, form[1:], **QUIET)
        self.dropped.upload(self.restore, [self.model, self.dropped], form, **QUIET).then(
            lambda: None, None, self.dropped, **QUIET
        )
        page.load(self._past, self.history, self.past, **QUIET)

    async def generate(
        self,
        model: str,
        prompt: str,
        count: int,
        candidates: int,
        seed: int | None,
        guidance: float,
        negative: str | None,
        temperature: float,
        top_k: int,
        top_p: float,
        min_p: float,
        history: Any,
    ) -> AsyncIterator[dict[Any, Any]]:
        """Work is done only between yields, so Stop or a closed tab ends it."""
        started = time.monotonic()
        try:
            studio, settings = (
                self.shop.studio(model),
                Settings(guidance, negative or "", temperature, top_k, top_p, min_p),
            )
            candidates = max(count, candidates) if studio.reranker else count
            request = Request(prompt or "", count, candidates, seed, settings, varied=True)
            seeds, notes = studio.seeds(request), studio.notes(request)
            stream = studio.stream(request)
            while (progress := await self.shop.compute(_advance, stream)).results is None:
                previews = await self.shop.compute(progress.preview, count)
                status = message(f"Drawing {len(seeds)} candidates: {progress.fraction:.0%}", *notes)
                yield {self.gallery: previews, self.status: status}
            (results,) = progress.results
            paths = await self.shop.compute(self.shop.manifest.add, request_key(studio, request), results)
        except (StudioError, OSError) as error:
            yield {self.status: message(one_line(error), problem=True)}
            return
        names = [path.name for path in paths]
        scores = ["" if result.score is None else f"score {result.score:.3f} · " for result in results]
        shown = [
            (self.shop.offer(name), f"{score}seed {result.seed}")
            for name, score, result in zip(names, scores, results, strict=True)
        ]
        history = [
            *(
                [name, f"{result.prompt[:80]} · seed {result.seed}"]
                for name, result in zip(names, results, strict=True)
            ),
            *(entry for entry in _entries(history) if entry[0] not in names),
        ][:HISTORY]
        summary = (
            f"Kept {count} of {len(seeds)} candidates from seed {seeds[0]}, in {time.monotonic() - started:.1f} s."
        )
        yield {self.gallery: shown, self.status: message(summary, *notes), self.chosen: names[0], self.history: history}
        yield {self.past: self._past(history)}

    def choosing(self, name: str) -> dict[Any, Any]:
        """The updates that make this page draw with another of the loaded models."""
        studio, chooser = self.shop.studio(name), gr.Dropdown(list(self.shop.studios), value=name, visible=True)
        examples = gr.Dataset(samples=_examples(studio))
        return {self.model: chooser, self.examples: examples, self.guidance: _usual_guidance(studio)}

    def reuse_seed(self, model: str, name: str) -> dict[Any, Any]:
        if not self.shop.manifest.lists(name):
            return {self.status: message("generate or click a picture first", problem=True)}
        return self.restore(model, str(self.shop.manifest.folder / name))

    def restore(self, model: str, path: str) -> dict[Any, Any]:
        """Fill in the form so that Generate draws this one picture again."""
        try:
            (request, pairs), studio = read_parameters(Path(path)), self.shop.studio(model)
        except StudioError as error:
            return {self.status: message(str(error), problem=True)}
        lines = [f"Set to one picture with seed {request.seed}. Generate draws it again, or change the prompt first."]
        if (pairs.get("Model hash"), pairs.get("Precision")) != (studio.hash, studio.precision):
            lines.append("It was drawn by another model or in another precision, so the picture will differ.")
        values = [1, 1, request.seed, *astuple(request.settings)]
        return {
            self.prompt: request.prompt,
            self.status: message(*lines),
            **dict(zip(self.settings, values, strict=True)),
        }

    def _past(self, history: Any) -> list[tuple[str, str]]:
        return [(path, label) for name, label in _entries(history) if (path := self.shop.offer(name))]


_GALLERY: dict[str, Any] = {
    "format": "png",
    "interactive": False,
    "object_fit": "contain",
    "buttons": ["download", "fullscreen"],
    "fit_columns": False,
}


def _usual_guidance(studio: Studio) -> float:
    """The starter knows its stickers by heart, so guidance only narrows each thing down to one of its styles."""
    return 1.0 if studio.folder == STARTER else Settings.guidance


def _examples(studio: Studio) -> list[list[str]]:
    """Other models offer some of their own captions."""
    return [[prompt] for prompt in (EXAMPLES if studio.folder == STARTER else studio.vocabulary.examples)]


def _advance(stream: Iterator[Progress]) -> Progress:
    """Draw until it is time to show something."""
    deadline = time.monotonic() + PREVIEW_SECONDS
    return next(progress for progress in stream if progress.results is not None or time.monotonic() > deadline)


def _entries(history: Any) -> list[list[str]]:
    """File names and labels. They come from the browser, which may hold anything."""
    entries = history[:HISTORY] if isinstance(history, list) else []
    return [entry for entry in entries if isinstance(entry, list) and list(map(type, entry)) == [str, str]]


def _name_of_selected(event: gr.SelectData) -> str:
    return event.value["image"].get("orig_name") or ""
