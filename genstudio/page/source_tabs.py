"""The Video and Edit tabs: tasks that may take a file, a brushed mask or a sketch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gradio as gr
from PIL import Image, ImageOps

from genstudio.editing.sources import opened
from genstudio.errors import StudioError
from genstudio.page.panel import Panel
from genstudio.page.workshop import QUIET, message
from genstudio.settings import USUAL_FRAMES, Inputs

PAD, MOST_FRAMES = 512, 256


@dataclass(frozen=True)
class Task:
    hint: str
    file: str | None = None  # what the uploaded file is: "image", "video" or "sketch"
    masks: bool = False
    recolours: bool = False


VIDEO_TASKS = {
    "From text": Task("Say what to draw and how it moves."),
    "Animate a picture": Task("Give a picture, and say how it moves.", "image"),
    "Go on from a clip": Task(
        "Ask for more frames than the clip has to continue it, or fewer to redirect it.", "video"
    ),
    "From a sketch": Task("Draw the first frame, or give a sketch or a clip of sketches.", "sketch"),
    "Redraw part of a clip": Task(
        "Give a clip, brush over the part to redraw, and say what goes there.", "video", True
    ),
    "Recolour a clip": Task("Give a clip, and say which colours it should have.", "video", recolours=True),
}
EDIT_TASKS = {
    "Redraw a part": Task(
        "Give a picture and brush over a part. With no prompt, it is simply filled in.", "image", True
    ),
    "Recolour": Task(
        "Give a picture, and say which colours it should have. Brush to do a part only.", "image", True, True
    ),
    "More like this": Task("Give a picture for variations on it.", "image"),
    "From a sketch": Task("Draw some lines, or give a sketch.", "sketch"),
}


class SourceTab:
    def __init__(self, panel: Panel, page: gr.Blocks, tab: gr.Tab, clips: bool) -> None:
        self.panel, self.clips, self.tasks = panel, clips, VIDEO_TASKS if clips else EDIT_TASKS
        self.task = gr.Radio(list(self.tasks), value=next(iter(self.tasks)), label="Task")
        self.hint = gr.HTML(padding=False)
        self.file = gr.File(
            label="Picture or clip" if clips else "Picture", height=110, visible=not clips, elem_id=f"{panel.name}-file"
        )
        self.brush = _editor("Brush over what to redraw", f"{panel.name}-brush", "#ff00c8", 36)
        self.pad = _editor("Sketch", f"{panel.name}-pad", "#000000", 5, Image.new("RGB", (PAD, PAD), "white"))
        self.frames = gr.Slider(2, MOST_FRAMES, USUAL_FRAMES, step=1, label="Frames", visible=clips)
        self.strength = gr.Slider(0, 1, Inputs.strength, label="How much to change", visible=False)
        words = ("Clip to draw", "Make clips", "a fox moving left") if clips else ("What to draw", "Edit", "a blue fox")
        panel.show_prompt(*words)
        panel.show_results(f"{panel.name}-results")
        panel.show_settings(8)
        panel.connect(page, self._inputs, [self.task, self.file, self.brush, self.pad, self.frames, self.strength])
        fields = [self.hint, self.file, self.brush, self.pad, self.strength]
        chosen = [panel.model, self.task, self.file]
        gr.on([self.task.change, self.file.change], self._arrange, chosen, fields, trigger_mode="always_last", **QUIET)
        tab.select(self._hint, chosen, self.hint, **QUIET)  # which leaves any brush strokes alone

    async def _hint(self, model: str, name: str, path: str | None) -> str:
        return (await self._arrange(model, name, path))[self.hint]

    async def _arrange(self, model: str, name: str, path: str | None) -> dict[Any, Any]:
        """Show the fields of the chosen task, or why the model cannot do it."""
        task, shop, backdrop = self.tasks[name], self.panel.shop, None
        try:
            reason = await shop.compute(shop.studio(model).why_not, self._given(task, "", "", USUAL_FRAMES))
            if path and task.masks and not reason:
                backdrop = await shop.compute(_backdrop, Path(path))
        except StudioError as error:
            reason = str(error)
        return {
            self.hint: message(reason or task.hint, problem=bool(reason)),
            self.file: gr.File(visible=task.file is not None),
            self.brush: gr.ImageEditor(backdrop, visible=backdrop is not None),
            self.pad: gr.ImageEditor(visible=task.file == "sketch" and not path and not reason),
            self.strength: gr.Slider(visible=name == "More like this"),
        }

    def _inputs(self, name: str, path: str | None, brush: Any, pad: Any, frames: int, strength: float) -> Inputs:
        task = self.tasks[name]
        source = path or (_strokes(pad) if task.file == "sketch" else None)
        if task.file and source is None:
            raise StudioError("draw a sketch first" if task.file == "sketch" else "give a file to work on first")
        mask = _strokes(brush) if task.masks else None
        if task.masks and mask is None and not task.recolours:
            raise StudioError("brush over the part to redraw first")
        return self._given(task, source, mask, frames, strength)

    def _given(self, task: Task, source: Any, mask: Any, frames: int, strength: float = Inputs.strength) -> Inputs:
        files = {task.file: source} if task.file else {}
        whole = self.clips and (task.masks or task.recolours)  # an edit is as long as its clip
        length = None if whole else frames if self.clips else 1
        return Inputs(length, mask=mask if task.masks else None, recolour=task.recolours, strength=strength, **files)


def _editor(label: str, elem_id: str, colour: str, size: int, value: Image.Image | None = None) -> gr.ImageEditor:
    return gr.ImageEditor(
        value,
        label=label,
        elem_id=elem_id,
        type="pil",
        format="png",
        sources=(),
        transforms=(),
        layers=False,
        buttons=[],
        brush=gr.Brush(size, [colour], color_mode="fixed"),
        canvas_size=(PAD, PAD),
        height=420,
        interactive=True,
        visible=False,
    )


def _backdrop(path: Path) -> Image.Image:
    """The brush works on a small copy. The edit is made to the file itself, at its own resolution."""
    with opened(path, "file") as footage:
        return ImageOps.contain(next(footage.frames(1, at_least=PAD)), (PAD, PAD), Image.Resampling.LANCZOS)


def _strokes(editor: Any) -> Image.Image | None:
    """White where the brush went, if it went anywhere."""
    layers = [layer.getchannel("A") for layer in (editor or {}).get("layers", ())]
    return next((layer for layer in layers if layer.getbbox()), None)
