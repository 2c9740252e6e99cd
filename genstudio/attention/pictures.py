"""Pictures of attention masks, from the same predicates that training and sampling use."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from genstudio.attention.layout import Layout
from genstudio.attention.order import Grid, Order
from genstudio.attention.patterns import Pattern

PANEL, GAP, LINE = 256, 20, 22
MATRIX_CODES = 1024  # the matrix shows at most this many, from the start
HIDDEN, SEEN, LATER, QUERY, TEXT = range(5)
COLOURS = np.array([(232, 234, 238), (37, 99, 235), (191, 219, 254), (249, 115, 22), (16, 185, 129)], np.uint8)
LEGEND = {QUERY: "the code being drawn", SEEN: "seen", LATER: "in the pattern, but not yet drawn", TEXT: "text"}


def draw_masks(
    patterns: Sequence[Pattern], grid: Grid, order: Order, query: tuple[int, int, int] | None = None
) -> Image.Image:
    """One column for each distinct pattern of a schedule: what the code at `query` sees, above the whole mask."""
    layout, distinct = Layout(grid, order, torch.device("cpu")), list(dict.fromkeys(patterns))
    query = query or (grid.frames // 2, grid.rows // 2, grid.columns // 2)
    views = [_view(layout, pattern, query) for pattern in distinct]
    top = GAP + LINE
    sheet = Image.new(
        "RGB", (GAP + max(3, len(distinct)) * (PANEL + GAP), top + views[0].height + PANEL + 5 * LINE), "white"
    )
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    for column, (pattern, view) in enumerate(zip(distinct, views, strict=True)):
        left = GAP + column * (PANEL + GAP)
        layers = [str(number) for number, each in enumerate(patterns, 1) if each == pattern]
        listed = ", ".join(layers[:6]) + (", ..." if len(layers) > 6 else "")
        draw.text((left, GAP), f"{pattern.name}: layer{'s' * (len(layers) > 1)} {listed}", fill="black", font=font)
        sheet.paste(view, (left, top))
        draw.text((left, top + view.height + 10), "queries down, keys across", fill="#555", font=font)
        sheet.paste(_matrix(layout, pattern), (left, top + view.height + 10 + LINE))
    left, y = GAP, sheet.height - 3 * LINE + 4
    for kind, label in LEGEND.items():
        draw.rectangle((left, y + 2, left + 12, y + 14), fill=tuple(COLOURS[kind].tolist()))
        draw.text((left + 18, y), label, fill="black", font=font)
        left += 40 + int(font.getlength(label))
    extent = " x ".join(map(str, grid[grid.frames == 1 :]))
    draw.text((GAP, y + LINE), f"{extent} codes, drawn in {len(layout.steps)} steps", fill="#555", font=font)
    return sheet


def _view(layout: Layout, pattern: Pattern, query: tuple[int, int, int]) -> Image.Image:
    """The query's frame, after the two before it if there are any."""
    positions, at = layout.grid.positions(), torch.tensor([query])
    kinds = torch.where(pattern.allows(at, positions, layout.grid), LATER, HIDDEN)
    kinds = kinds.masked_fill(layout.allows(pattern, at, positions)[0], SEEN).view(layout.grid)
    kinds[query] = QUERY
    frames = kinds[max(0, query[0] - 2) : query[0] + 1].numpy()
    cell = max(1, (PANEL + 4) // (len(frames) * layout.grid.columns + len(frames) // 2))
    pixels = COLOURS[frames].repeat(cell, 1).repeat(cell, 2)
    if cell > 3:
        pixels[:, cell - 1 :: cell] = pixels[:, :, cell - 1 :: cell] = 255
    spaced = np.pad(pixels, ((0, 0), (0, 0), (0, cell), (0, 0)), constant_values=255)
    return Image.fromarray(np.concatenate(list(spaced), axis=1)[:, :-cell][:, :PANEL])


def _matrix(layout: Layout, pattern: Pattern) -> Image.Image:
    """Text, then codes in raster order."""
    positions = layout.grid.positions()[:MATRIX_CODES]
    text = max(2, len(positions) // 16)
    kinds = torch.full((text + len(positions),) * 2, HIDDEN)
    kinds[:, :text] = torch.ones(len(kinds), text).tril().long() * TEXT
    kinds[text:, text:] = layout.allows(pattern, positions, positions) * SEEN
    return Image.fromarray(COLOURS[kinds.numpy()]).resize((PANEL, PANEL), Image.Resampling.BOX)
