"""A scene as pixels: stickers in colours and places, a background, and a sign."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from genstudio.models.pixels import LUMA

Colour = tuple[int, int, int]
Curve = tuple[float, ...]  # the luma that black, mid grey, light grey and white turn into

DEEP, BRIGHT, LIGHT = (0.05, 0.36, 0.52, 0.8), (0.08, 0.52, 0.7, 0.92), (0.1, 0.72, 0.86, 0.96)
COLOURS: dict[str, tuple[Colour, Curve]] = {
    "red": ((235, 30, 35), DEEP),
    "orange": ((255, 130, 0), BRIGHT),
    "yellow": ((255, 220, 0), LIGHT),
    "green": ((40, 185, 55), DEEP),
    "blue": ((20, 105, 255), DEEP),
    "purple": ((150, 50, 225), DEEP),
    "pink": ((255, 120, 185), BRIGHT),
    "brown": ((135, 80, 35), DEEP),
    "grey": ((135, 135, 135), DEEP),
    "black": ((30, 30, 30), (0.0, 0.12, 0.22, 0.5)),
    "white": ((235, 235, 235), LIGHT),
}
BACKGROUNDS: dict[str, Colour] = {
    "red": (240, 75, 70),
    "orange": (255, 165, 60),
    "yellow": (255, 232, 90),
    "green": (115, 210, 115),
    "blue": (105, 175, 255),
    "purple": (175, 125, 240),
    "pink": (255, 175, 210),
    "grey": (175, 175, 175),
    "black": (20, 20, 20),
}
# The left and top of a half-size thing, in quarters of the side. `None` is the whole picture.
PLACES: dict[str, tuple[int, int] | None] = {
    "whole": None,
    "centre": (1, 1),
    "top": (1, 0),
    "bottom": (1, 2),
    "left": (0, 1),
    "right": (2, 1),
    "top left": (0, 0),
    "top right": (2, 0),
    "bottom left": (0, 2),
    "bottom right": (2, 2),
}
WIDE_LETTERS, MOST_LETTERS = 4, 7


@dataclass(frozen=True)
class Figure:
    name: str
    place: str
    colour: str | None = None


@dataclass(frozen=True)
class Scene:
    style: str
    figures: tuple[Figure, ...]
    background: str | None = None
    lettering: str = ""
    frame: str = "brown"  # the sign's colour


def box_of(place: str, size: int) -> tuple[int, int, int, int]:
    """Left, top, right and bottom."""
    if (corner := PLACES[place]) is None:
        return 0, 0, size, size
    left, top = (quarters * size // 4 for quarters in corner)
    return left, top, left + size // 2, top + size // 2


def paint(scene: Scene, size: int, sticker: Callable[[str, str, int], Image.Image]) -> Image.Image:
    """`sticker` gives the RGBA picture of a name in a style, at a side."""
    canvas = Image.new("RGB", (size, size), BACKGROUNDS.get(scene.background or "", "white"))
    if scene.lettering:
        sign = _sign(scene.lettering, COLOURS[scene.frame][0], post=not scene.figures)
        sign = sign.reduce(2) if size == 128 else sign.resize(canvas.size)
        canvas.paste(sign, mask=sign)
    for figure in scene.figures:
        left, top, right, _ = box_of(figure.place, size)
        art = sticker(figure.name, scene.style, right - left)
        canvas.paste(tinted(art, figure.colour) if figure.colour else art, (left, top), art)
    return canvas


def tinted(sticker: Image.Image, colour: str) -> Image.Image:
    """Luma changes too, or a pale thing could not turn red, nor a dark one yellow."""
    shades = sticker.convert("L")
    shades.putpalette(_palette(colour))
    return shades.convert("RGB")


@cache
def _palette(colour: str) -> bytes:
    wanted, curve = np.array(COLOURS[colour][0]), COLOURS[colour][1]
    luma, chroma = 255 * np.interp(np.linspace(0, 1, 256), (0, 0.45, 0.85, 1), curve)[:, None], wanted - wanted @ LUMA
    room = np.where(chroma > 0, 255 - luma, luma) / np.maximum(np.abs(chroma), 1e-3)
    return (luma + np.minimum(1, room.min(-1, keepdims=True)) * chroma).round().clip(0, 255).astype(np.uint8).tobytes()


def _sign(text: str, frame: Colour, post: bool) -> Image.Image:
    """At 256 px. Letters begin at sixteenths of the side, so that each has the same codes wherever it stands."""
    pitch, margin = (48, 26) if len(text) <= WIDE_LETTERS else (32, 16)
    left = 16 * ((256 - pitch * len(text)) // 32)
    right, image = left + pitch * len(text), Image.new("RGBA", (256, 256))
    pen, middle = ImageDraw.Draw(image), (left + right) // 2
    if post:
        pen.rounded_rectangle((middle - 12, 100, middle + 11, 247), 8, frame)
    pen.rounded_rectangle((left - margin, 6, right + margin - 1, 121), 20, "white", frame, margin // 2 + 1)
    for place, letter in enumerate(text):
        image.paste((25, 25, 30), (left + pitch * place, 32), _glyph(letter.upper(), pitch))
    return image


@cache
def _glyph(letter: str, pitch: int) -> Image.Image:
    """A mask 64 px tall, in Pillow's own font (Aileron, CC0) made bold. A wide letter is squeezed to fit."""
    large = Image.new("L", (400, 256))
    font = ImageFont.load_default(270)
    ImageDraw.Draw(large).text((200, 224), letter, 255, font, "ms", stroke_width=9)
    left, _, right, _ = large.getbbox() or (0, 0, 1, 0)
    width = max(1, min(pitch * 7 // 8 - 1, round((right - left) * pitch / 200)))
    cell = Image.new("L", (pitch, 64))
    cell.paste(large.crop((left, 0, right, 256)).resize((width, 64)), ((pitch - width) // 2, 0))
    return cell
