"""The critic's tab: a picture's caption, an answer to a question, and where each word lands."""

from functools import cache
from pathlib import Path
from typing import Any

import gradio as gr
from PIL import Image, ImageFilter
from torch import Tensor

from genstudio.critic import Critic
from genstudio.editing.sources import opened
from genstudio.errors import StudioError
from genstudio.files import store
from genstudio.files.pictures import fit_picture
from genstudio.page.history import GALLERY
from genstudio.page.workshop import QUIET, Workshop, message

SHOWN = 256  # the height of a heat map
UNPLACED = {"a", "an", "the", "of", "to", "that", "with", "and", "is", "on", "in", "at"}


def inspect_tab(shop: Workshop, model: gr.Dropdown) -> None:
    gr.Markdown("The critic reads a picture and a text together. The starter's knows stickers, and no photographs.")
    with gr.Row(equal_height=True):
        picture = gr.File(label="Picture or clip to inspect", height=130, elem_id="inspected")
        with gr.Column(scale=2):
            question = gr.Textbox(label="Question", placeholder="what colour is the cat?", max_lines=1)
            phrase = gr.Textbox(label="Words to find", placeholder="By default, those of its caption", max_lines=1)
        button = gr.Button("Inspect", variant="primary", min_width=120, scale=0)
    status = gr.HTML(padding=False, elem_id="said")
    heat = gr.Gallery(label="Where each word lands", columns=6, elem_id="heat", **GALLERY)
    load = cache(Critic.load)

    def work(folder: Path, *others: Any) -> tuple[list[tuple[Image.Image, str]], str]:
        return _inspect(load(folder if (folder / "critic" / store.CONFIG).is_file() else None), *others)

    async def show(name: str, path: str | None, question: str | None, phrase: str | None) -> tuple[Any, str]:
        try:
            if not path:
                return [], message("Add a picture first.")
            return await shop.compute(work, shop.studio(name).folder, Path(path), question or "", phrase or "")
        except StudioError as error:
            return [], message(str(error).replace(str(Path(path or "").parent) + "/", ""), problem=True)

    events = [picture.change, button.click, question.submit, phrase.submit]
    gr.on(events, show, [model, picture, question, phrase], [heat, status], trigger_mode="always_last", **QUIET)


def _inspect(critic: Critic, path: Path, question: str, phrase: str) -> tuple[list[tuple[Image.Image, str]], str]:
    caption, (height, width) = critic.caption(path), critic.spec.size
    lines = [f"Caption: {caption.text}" + " (unsure)" * (not caption.sure)]
    if question.strip():
        lines += [f"Answer: {critic.ask(path, question).text}", *critic.notes(question)]
    if phrase.strip():
        lines += [f"The words score {critic.score(path, phrase):.2f}, of at most 1.", *critic.notes(phrase)]
    with opened(path, "picture") as footage:
        image = fit_picture(next(footage.frames(1, at_least=SHOWN)), SHOWN, SHOWN * width // height, critic.spec.fit)
    located = critic.locate(path, text) if (text := phrase.strip() or caption.text) else []
    views = [(_lit(image, heat), word) for word, heat in located if word not in UNPLACED]
    return [(image, "the picture"), *views], message(*lines)


def _lit(image: Image.Image, heat: Tensor) -> Image.Image:
    """The picture, in the dark where the heat is low."""
    light = Image.fromarray((255 * (heat / heat.max().clamp_min(1e-12)).sqrt()).byte().numpy()).resize(image.size)
    night = Image.blend(image, Image.new("RGB", image.size, (15, 15, 50)), 0.85)
    return Image.composite(image, night, light.filter(ImageFilter.GaussianBlur(SHOWN / 24)))
