"""Contact sheets: pictures in a grid, with a label under each."""

from collections.abc import Sequence
from itertools import takewhile
from operator import not_

from PIL import Image, ImageDraw, ImageFont

from genstudio.files.pictures import on_white

GAP, LABEL = 6, 18


def contact_sheet(
    pictures: Sequence[Image.Image], labels: Sequence[str] = (), columns: int = 8, cell: int = 128
) -> Image.Image:
    """Pictures are `cell` pixels wide, in the proportions of the first. A label runs on over empty ones."""
    height = max(1, round(cell * pictures[0].height / pictures[0].width))
    columns = min(columns, len(pictures))
    across, down = cell + GAP, height + GAP + (LABEL if labels else 0)
    sheet = Image.new("RGB", (columns * across + GAP, -(-len(pictures) // columns) * down + GAP), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)
    for index, picture in enumerate(pictures):
        left, top = GAP + index % columns * across, GAP + index // columns * down
        sheet.paste(on_white(picture).resize((cell, height), Image.Resampling.LANCZOS), (left, top))
        if labels:
            label = " ".join(labels[index][:80].split())
            room = cell * (1 + len(list(takewhile(not_, labels[index + 1 : index + columns - index % columns]))))
            while font.getlength(label) > room:
                label = label[:-2] + "…"
            draw.text((left + max(0, cell - font.getlength(label)) / 2, top + height + 2), label, "#444", font)
    return sheet


def film_sheet(clips: Sequence[Sequence[Image.Image]], labels: Sequence[str], columns: int = 8) -> Image.Image:
    """A row of evenly spaced frames for each clip, with its label under the first. Pictures make a plain sheet."""
    columns = min(columns, max(map(len, clips)))
    if columns == 1:
        return contact_sheet([clip[0] for clip in clips], labels)
    frames = [clip[round(place * (len(clip) - 1) / (columns - 1))] for clip in clips for place in range(columns)]
    return contact_sheet(frames, [text for label in labels for text in [label, *[""] * (columns - 1)]], columns)
