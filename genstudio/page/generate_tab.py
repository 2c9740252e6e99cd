"""The first tab: a prompt, and ranked pictures."""

from dataclasses import astuple
from pathlib import Path
from typing import Any

import gradio as gr

from genstudio.errors import StudioError
from genstudio.files.parameters import read_parameters
from genstudio.files.store import STARTER
from genstudio.page.panel import Panel, name_of_selected
from genstudio.page.source_tabs import SourceTab
from genstudio.page.workshop import QUIET, message
from genstudio.settings import Inputs
from genstudio.studio import Studio

EXAMPLES = [
    "a fox",
    "a blue owl",
    "a rocket on a yellow background",
    "a red cat above a green pizza",
    "three strawberries",
    "a frog saying HI",
    "a penguin, noto style",
]


class GenerateTab:
    def __init__(self, panel: Panel, page: gr.Blocks) -> None:
        self.panel, self.shop = panel, panel.shop
        panel.show_prompt("Prompt", "Generate", "a fox", autofocus=True)
        samples = examples(self.shop.studio(self.shop.first))
        self.examples = gr.Dataset(components=[panel.prompt], samples=samples, label="Examples")
        panel.show_results("results")
        with gr.Row():
            self.more = gr.Button("More like the chosen picture", size="sm")
            self.reuse = gr.Button("Reuse the chosen picture's seed", size="sm")
            self.reset = gr.Button("Reset to random seeds", size="sm")
        panel.show_settings()
        self.dropped = gr.File(label="Drop a result here to restore its settings", height=90, elem_id="restore")
        self.past = panel.history.show(page)

    def connect(self, page: gr.Blocks, tabs: gr.Tabs, video: SourceTab) -> None:
        """A clip's settings are restored to the `video` tab."""
        panel, self.tabs, self.video = self.panel, tabs, video
        forms = [field for each in (panel, video.panel) for field in (each.prompt, *each.settings, each.status)]
        forms += [video.frames, tabs]
        panel.connect(page, lambda: Inputs(1), [])
        panel.draw_on([self.more.click], self._like, [panel.chosen], api_visibility="private")
        self.examples.click(lambda example: example[0], self.examples, panel.prompt, **QUIET)
        self.past.select(name_of_selected, None, panel.chosen, **QUIET)
        self.reuse.click(self.reuse_seed, [panel.model, panel.chosen], forms, **QUIET)
        self.reset.click(self._reset, panel.model, [*panel.settings, panel.status], **QUIET)
        self.dropped.upload(self.restore, [panel.model, self.dropped], forms, **QUIET).then(
            lambda: None, None, self.dropped, **QUIET
        )

    def _reset(self, model: str) -> dict[Any, Any]:
        usual = {each: each.value for each in self.panel.settings} | self.panel.usual(self.shop.studio(model))
        return usual | {self.panel.status: message()}

    def reuse_seed(self, model: str, name: str) -> dict[Any, Any]:
        try:
            return self.restore(model, str(self._chosen_file(name)))
        except StudioError as error:
            return {self.panel.status: message(str(error), problem=True)}

    def restore(self, model: str, path: str) -> dict[Any, Any]:
        """Fill in the form so that it draws this one result again."""
        try:
            (request, pairs), studio = read_parameters(Path(path)), self.shop.studio(model)
            frames = request.inputs.frames or 1
            drawn_by = studio.hash_for(Inputs(frames))
        except StudioError as error:
            return {self.panel.status: message(str(error), problem=True)}
        panel, kind = (self.panel, "picture") if frames == 1 else (self.video.panel, "clip")
        lines = [f"Set to one {kind} with seed {request.seed}. Draw it again, or change the prompt first."]
        if {"Image", "Video", "Sketch"} & pairs.keys():
            lines.append("It was made from other files, and will differ without them.")
        elif (pairs.get("Model hash"), pairs.get("Precision")) != (drawn_by, studio.precision):
            lines.append("It was drawn by another model or in another precision, so it will differ.")
        values = [1, 1, request.seed, *astuple(request.settings)]
        return {
            panel.prompt: request.prompt,
            panel.status: message(*lines),
            **dict(zip(panel.settings, values, strict=True)),
            **({} if frames == 1 else {self.video.frames: frames, self.tabs: gr.Tabs(selected="video")}),
        }

    def _like(self, name: str) -> Inputs:
        return Inputs(1, image=self._chosen_file(name))

    def _chosen_file(self, name: str) -> Path:
        if not self.shop.manifest.lists(name):
            raise StudioError("generate or click a picture first")
        return self.shop.manifest.folder / name


def examples(studio: Studio) -> list[list[str]]:
    """Other models offer some of their own captions."""
    return [[prompt] for prompt in (EXAMPLES if studio.folder == STARTER else studio.vocabulary.examples)]
