"""The two tabs that show how it works: a picture through the tokenizer, and the attention masks."""

import math
from pathlib import Path
from typing import Any, get_args

import gradio as gr
import msgspec
import numpy as np
from PIL import Image

from genstudio.attention.patterns import ScheduleName
from genstudio.errors import StudioError
from genstudio.files.pictures import fit_picture, read_picture
from genstudio.masks import model_masks
from genstudio.models.pixels import from_image, to_image
from genstudio.models.tokenizer import Tokenizer
from genstudio.page.workshop import QUIET, Workshop, message
from genstudio.quality import psnr

OWN = "this model's"
ORDERS = {
    "raster": {"order": "raster"},
    **{f"wavefront, row lag {lag}": {"order": "wavefront", "row_lag": lag} for lag in (1, 2)},
}


def tokenizer_tab(shop: Workshop, model: gr.Dropdown) -> None:
    gr.Markdown("The generator draws codes, not pixels. See what the codes keep of a picture of yours.")
    with gr.Row():
        picture = gr.File(label="Picture", height=130, elem_id="picture")
        scale = gr.Radio([1, 2, 4, 8], value=1, label="Size, in multiples of what the tokenizer was trained at")
    status = gr.HTML(padding=False)
    views = gr.Gallery(
        show_label=False,
        columns=4,
        format="png",
        object_fit="contain",
        interactive=False,
        buttons=["download"],
        elem_id="through",
        elem_classes="labelled",
    )

    async def show(name: str, path: str | None, multiple: int) -> tuple[Any, str]:
        try:
            return await shop.compute(_through, shop.studio(name).tokenizer, Path(path), multiple) if path else ([], "")
        except StudioError as error:
            return [], message(f"cannot show that file: {error}", problem=True)

    gr.on([picture.change, scale.change], show, [model, picture, scale], [views, status], **QUIET)


def _through(tokenizer: Tokenizer, path: Path, multiple: int) -> tuple[list[tuple[Image.Image, str]], str]:
    height, width = (side * multiple for side in tokenizer.spec.size)
    before = from_image(fit_picture(read_picture(path, tokenizer.config.channels), height, width, "pad"))[None]
    codes = tokenizer.encode(before)
    after = tokenizer.decode(codes, as_bytes=True)
    views = [(to_image(before[0]), "before"), (to_image(after[0]), "after")]
    names = [f"{name} codes".strip() for name in tokenizer.config.part_names]
    for name, part, codebook in zip(names, codes[0, 0].unbind(-1), tokenizer.codebooks, strict=True):
        palette = np.random.default_rng(0).integers(0, 256, (len(codebook), 3), np.uint8)
        views.append(
            (
                Image.fromarray(palette[part.cpu().numpy()]).resize(
                    (512, 512 * height // width), Image.Resampling.NEAREST
                ),
                name,
            )
        )
    rows, columns = codes.shape[2:4]
    size = rows * columns * sum(math.log2(len(codebook)) for codebook in tokenizer.codebooks) / 8
    quality = psnr(before, after).item()
    return views, message(
        f"{width}×{height} px became {columns}×{rows} codes, {size:,.0f} bytes. PSNR {quality:.1f} dB."
    )


def masks_tab(shop: Workshop, model: gr.Dropdown, tab: gr.Tab) -> None:
    gr.Markdown("Each layer lets a code look at only some of the codes drawn before it.")
    spec = shop.studio(shop.first).generator.spec
    with gr.Row():
        schedule = gr.Dropdown([OWN, *get_args(ScheduleName)], label="Schedule")
        order = gr.Dropdown([OWN, *ORDERS], label="Order")
        row = gr.Slider(0, max(1, spec.rows - 1), spec.rows // 2, step=1, label="Row")
        column = gr.Slider(0, max(1, spec.columns - 1), spec.columns // 2, step=1, label="Column")
    picture = gr.Image(show_label=False, format="png", interactive=False, buttons=["download"], elem_id="masks")

    async def show(name: str, schedule: str, order: str, row: int, column: int) -> Image.Image:
        spec = shop.studio(name).generator.spec
        changes: dict[str, Any] = dict(ORDERS.get(order, {}))  # type: ignore[call-overload]
        if schedule != OWN:  # the video schedules need frames to look back on
            changes |= {"schedule": schedule, "frames": 3 if schedule in ("godiva", "nearby") else 1, "frame_lag": None}
            changes |= {"clock": False, "first_frame": "drawn"}
        config = msgspec.structs.replace(spec.model, **changes)
        return await shop.compute(model_masks, config, spec.rows, spec.columns, (row, column))

    controls = [schedule, order, row, column]
    gr.on(
        [tab.select, *(each.change for each in controls)],
        show,
        [model, *controls],
        picture,
        trigger_mode="always_last",
        **QUIET,
    )
