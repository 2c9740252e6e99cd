"""Contact sheets: pictures in a grid, with a label under each."""

from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from genstudio.files.pictures import on_white

GAP, LABEL = 6, 18


def contact_sheet(
    pictures: Sequence[Image.Image], labels: Sequence[str] = (), columns: int = 8, cell: int = 128
) -> Image.Image:
    """Each picture is scaled to `cell` pixels wide, and keeps the proportions of the first."""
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
            while font.getlength(label) > cell:
                label = label[:-2] + "…"
            draw.text((left + cell / 2, top + height + 2), label, fill="#444", font=font, anchor="ma")
    return sheet
