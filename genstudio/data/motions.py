"""Scripted motions that turn a sticker into a clip, and recolouring that keeps its shading."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from genstudio.models.pixels import LUMA

SIDE = 10 / 16  # of the frame, for a thing at rest
LAP = 7  # frames after the first, in which a motion is done; one that repeats then starts again


@dataclass(frozen=True)
class Motion:
    phrases: tuple[str, ...]
    path: tuple[float, ...]  # after each frame of a lap, in sixteenths of the frame: whole codes, which stay crisp
    right: int = 0
    down: int = 0
    grows: bool = False
    weight: float = 1  # how often it is picked; the harder ones are picked more

    def at(self, frame: int) -> float:
        if frame == 0:
            return 0
        return self.path[(frame - 1) % LAP if self.path[-1] == 0 else min(frame, LAP) - 1]


def _travel(way: str, right: int, down: int, *others: str) -> Motion:
    phrases = (f"moving {way}", f"moves {way}", f"going {way}", f"sliding {way}", f"move {way}", way, *others)
    return Motion(phrases, (1, 1, 2, 2, 3, 3, 3), right, down)


MOTIONS = {
    "left": _travel("left", -1, 0, "moving to the left", "walking left"),
    "right": _travel("right", 1, 0, "moving to the right", "walking right"),
    "up": _travel("up", 0, -1, "moving upwards", "rising"),
    "down": _travel("down", 0, 1, "moving downwards", "falling"),
    "there-and-back": Motion(
        (
            "moving there and back",
            "moving back and forth",
            "there and back",
            "moving right and back",
            "going there and back",
        ),
        (1, 2, 3, 3, 2, 1, 0),
        right=1,
        weight=1.5,
    ),
    "bouncing": Motion(
        ("bouncing", "bounces", "jumping", "hopping", "bouncing up and down", "moving up and down", "bounce"),
        (1, 2, 2, 1, 0, 1, 0),
        down=-1,
        weight=1.5,
    ),
    "growing": Motion(
        ("growing", "grows", "getting bigger", "growing larger", "grow"),
        (1.5, 1.5, 3, 3, 4.5, 4.5, 4.5),
        grows=True,
        weight=5,
    ),
    "still": Motion(("standing still", "still", "stays still"), (0,) * LAP, weight=0.3),
}

COLOURS = {
    "red": (230, 30, 40),
    "orange": (255, 130, 0),
    "yellow": (255, 220, 0),
    "green": (30, 190, 50),
    "blue": (20, 110, 255),
    "purple": (160, 50, 230),
    "grey": (128, 128, 128),
}


def animate(
    render: Callable[[int], Image.Image], motion: Motion, size: int, frames: int, background: tuple[int, ...]
) -> np.ndarray:
    """Bytes [T, size, size, 4]. `render` gives the RGBA sticker at a side."""
    clip = []
    for frame in range(frames):
        distance = motion.at(frame) * size / 16
        side = 2 * round((SIDE * size + distance * motion.grows) / 2)
        corner = (round((size - side) / 2 + distance * sign) for sign in (motion.right, motion.down))
        canvas = Image.new("RGBA", (size, size), background)
        canvas.alpha_composite(render(side), tuple(corner))
        clip.append(np.asarray(canvas))
    return np.stack(clip)


def recoloured(sticker: Image.Image, colour: str) -> Image.Image:
    """Luma stays as it is, so a tokenizer with two parts gives the same shape codes."""
    pixels, wanted = np.array(sticker.convert("RGBA")), np.array(COLOURS[colour])
    luma, chroma = (pixels[..., :3] @ LUMA)[..., None], wanted - wanted @ LUMA
    room = np.where(chroma > 0, 255 - luma, luma) / np.maximum(np.abs(chroma), 1e-3)
    pixels[..., :3] = (luma + np.minimum(1, 0.9 * room.min(-1, keepdims=True)) * chroma).round().clip(0, 255)
    return Image.fromarray(pixels)
