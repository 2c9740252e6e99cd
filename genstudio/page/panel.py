"""What every tab that draws has: a prompt, Generate and Stop, ranked results and the settings."""

import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

import gradio as gr

from genstudio.batch.manifest import request_key
from genstudio.errors import StudioError, one_line
from genstudio.page.history import GALLERY, History
from genstudio.page.workshop import QUIET, Workshop, message
from genstudio.settings import Inputs, Request, Settings
from genstudio.studio import Progress, Studio

MAX_COUNT, MAX_CANDIDATES = 16, 256
PREVIEW_SECONDS = 0.15
PREVIEW_SHARE = 0.25  # of the time, at most
AT_ONCE = 4  # people whose requests take turns; the rest wait in the queue


class Panel:
    """A tab calls the `show_` methods where it wants each part, and then `connect`."""

    def __init__(self, shop: Workshop, model: gr.Dropdown, history: History, name: str) -> None:
        self.shop, self.model, self.history, self.name = shop, model, history, name
        self._stopped: dict[str | None, int] = {}  # by session, the last ticket that was stopped

    def show_prompt(self, label: str, action: str, placeholder: str, **options: Any) -> None:
        with gr.Row(equal_height=True):
            self.prompt = gr.Textbox(label=label, placeholder=placeholder, max_lines=1, scale=8, **options)
            self.start = gr.Button(action, variant="primary", min_width=120)
            self.stop = gr.Button("Stop", min_width=80)

    def show_results(self, elem_id: str) -> None:
        self.status = gr.HTML(message(), padding=False)
        self.gallery = gr.Gallery(label="Best first", columns=4, elem_id=elem_id, **GALLERY)
        self.chosen = gr.State("")

    def show_settings(self, usual_candidates: int = 16) -> None:
        with gr.Accordion("Settings", open=False):
            with gr.Row():
                count = gr.Slider(1, MAX_COUNT, 4, step=1, label="Results")
                candidates = gr.Slider(
                    1, MAX_CANDIDATES, usual_candidates, step=1, label="Candidates", info="Drawn, then ranked"
                )
                seed = gr.Number(-1, precision=0, label="Seed", info="-1 is random; candidate i uses seed + i")
            with gr.Row():
                usual = self._usual(self.shop.studio(self.shop.first))
                self.guidance = gr.Number(usual.guidance, step=0.5, label="Guidance", info="1 is none")
                temperature = gr.Number(
                    Settings.temperature, step=0.1, label="Temperature", info="0 takes the likeliest"
                )
                top_k = gr.Number(Settings.top_k, precision=0, label="Top-k", info="0 is off")
                top_p = gr.Number(Settings.top_p, step=0.05, label="Top-p", info="1 is off")
                self.min_p = gr.Number(usual.min_p, step=0.05, label="Min-p", info="0 is off")
            negative = gr.Textbox(label="Steer away from", max_lines=1)
        self.settings = [count, candidates, seed, self.guidance, negative, temperature, top_k, top_p, self.min_p]
        self.ticket = gr.Number(0, precision=0, visible=False)

    def usual(self, studio: Studio) -> dict[Any, float]:
        """The model's own settings for this tab's kind of task, by control."""
        settings = self._usual(studio)
        return {self.guidance: settings.guidance, self.min_p: settings.min_p}

    def _usual(self, studio: Studio) -> Settings:
        return studio.settings(Inputs(1, image="any") if self.name == "edit" else None)

    def connect(self, page: gr.Blocks, read_inputs: Callable[..., Inputs], fields: list[Any]) -> None:
        self.draw_on([self.start.click, self.prompt.submit], read_inputs, fields, api_name=self.name)
        self.stop.click(self._stop, self.ticket, [self.ticket, self.status], queue=False, **QUIET)
        self.gallery.select(name_of_selected, None, self.chosen, **QUIET)
        page.unload(self._forget)

    def draw_on(self, events: list[Any], read_inputs: Callable[..., Inputs], fields: list[Any], **options: Any) -> None:
        """`read_inputs` is given the values of `fields`."""

        async def handle(visit: gr.Request, ticket: int, *values: Any) -> AsyncIterator[dict[Any, Any]]:
            """Work is done only between yields, so Stop or a closed tab ends it."""
            (model, prompt, history), rest = values[:3], values[3:]
            settings, own = rest[: len(self.settings)], rest[len(self.settings) :]
            try:
                studio = self.shop.studio(model)
                request = _request(studio, prompt or "", await self.shop.compute(read_inputs, *own), *settings)
                async for update in self._draw(studio, request, history):
                    # Saying so here makes it the last word. Gradio's own cancelling lets an update arrive after it.
                    if self.chosen not in update and self._stopped.get(visit.session_hash, -1) >= ticket:
                        yield {self.status: message("Stopped.")}
                        return
                    yield update
            except (StudioError, OSError) as error:
                yield {self.status: message(one_line(error), problem=True)}

        gr.on(
            events,
            handle,
            [self.ticket, self.model, self.prompt, self.history.state, *self.settings, *fields],
            [self.gallery, self.status, self.chosen, self.history.state],
            concurrency_limit=AT_ONCE,
            concurrency_id="drawing",
            show_progress="hidden",
            **options,
        )

    async def _draw(self, studio: Studio, request: Request, history: Any) -> AsyncIterator[dict[Any, Any]]:
        started, compute = time.monotonic(), self.shop.compute
        seeds, notes = await compute(lambda: (studio.seeds(request), studio.notes(request)))
        stream, preview_due = studio.stream(request), started
        while (progress := await compute(_advance, stream)).results is None:
            status = message(f"Drawing {len(seeds)} candidate{'s' * (len(seeds) > 1)}: {progress.fraction:.0%}", *notes)
            update: dict[Any, Any] = {self.status: status}
            if (now := time.monotonic()) >= preview_due:  # a large decoder would take more time than the drawing
                update[self.gallery] = await compute(progress.preview, request.kept)
                preview_due = now + (time.monotonic() - now) / PREVIEW_SHARE
            yield update
        (results,) = progress.results
        paths = await compute(lambda: self.shop.manifest.add(request_key(studio, request), results))
        names = [path.name for path in paths]
        scores = ["" if result.score is None else f"score {result.score:.3f} · " for result in results]
        summary = f"Kept {len(results)} of {len(seeds)} candidates from seed {seeds[0]}"
        yield {
            self.gallery: [
                (self.shop.offer(name), f"{score}seed {result.seed}")
                for name, score, result in zip(names, scores, results, strict=True)
            ],
            self.status: message(f"{summary}, in {time.monotonic() - started:.1f} s.", *notes),
            self.chosen: names[0],
            self.history.state: self.history.extended(history, names, results),
        }

    def _stop(self, visit: gr.Request, ticket: int) -> tuple[int, str]:
        """A request carries the ticket of its click, so one that still waits in the queue is stopped too."""
        self._stopped[visit.session_hash] = ticket
        return ticket + 1, message("Stopped.")

    def _forget(self, visit: gr.Request) -> None:
        self._stopped.pop(visit.session_hash, None)


def name_of_selected(event: gr.SelectData) -> str:
    return (event.value.get("image") or event.value["video"]).get("orig_name") or ""


def _request(
    studio: Studio, prompt: str, inputs: Inputs, count: int, candidates: int, seed: int | None, *settings: Any
) -> Request:
    guidance, negative, *others = settings
    candidates = max(count, candidates) if studio.judges.name and prompt.strip() else count
    return Request(prompt, count, candidates, seed, Settings(guidance, negative or "", *others), True, inputs)


def _advance(stream: Iterator[Progress]) -> Progress:
    """Draw until it is time to show something."""
    deadline = time.monotonic() + PREVIEW_SECONDS
    return next(progress for progress in stream if progress.results is not None or time.monotonic() > deadline)
