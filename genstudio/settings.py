"""What decides a picture, apart from the model: the sampling settings, and the limits on a request."""

import numbers
import secrets
from dataclasses import dataclass, field
from typing import Any

from genstudio.errors import StudioError

MAX_CANDIDATES = 1024
MAX_SEED = 2**53 - 1  # the largest integer that a browser holds exactly
MAX_PROMPT = 100_000  # characters
MAX_FRAMES = 1024
MAX_DRAWN_FRAMES = 2**16  # of all a request's candidates
USUAL_COUNT = 4
CANDIDATES_PER_PICTURE = 4
USUAL_FRAMES, USUAL_FPS = 8, 8.0


def _number(name: str, value: Any, low: float, high: float, whole: bool = False) -> Any:
    fits = isinstance(value, numbers.Real) and not isinstance(value, bool) and low <= value <= high  # type: ignore[operator]
    if not fits or (whole and value != int(value)):
        raise StudioError(
            f"{name} must be a {'whole ' if whole else ''}number from {low} to {high}, not {str(value)[:40]}"
        )
    return int(value) if whole else float(value)


def checked_text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise StudioError(f"the {name} must be text, not {type(value).__name__}")
    if len(value) > MAX_PROMPT:
        raise StudioError(f"the {name} has {len(value):,} characters; the limit is {MAX_PROMPT:,}")
    # On one line, as a PNG records it. A shell can pass bytes that are no text, and NUL cannot be stored.
    return " ".join(value.encode(errors="replace").decode().replace("\0", " ").split())


@dataclass(frozen=True)
class Settings:
    """How codes are chosen. With the model, the prompt and a seed, these determine a picture."""

    guidance: float = 2.0
    negative: str = ""
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.1

    def __post_init__(self) -> None:
        vars(self).update(
            guidance=_number("guidance", self.guidance, 0, 100),
            negative=checked_text("negative prompt", self.negative),
            temperature=_number("temperature", self.temperature, 0, 100),
            top_k=_number("top-k", self.top_k, 0, 2**31, whole=True),
            top_p=_number("top-p", self.top_p, 0, 1),
            min_p=_number("min-p", self.min_p, 0, 1),
        )
        if self.top_p == 0:
            raise StudioError("top-p must be above 0; 1 turns it off")


@dataclass(frozen=True)
class Inputs:
    """What a request has beside text. A file may also be a Pillow image, a list of them, a result or an array."""

    frames: int | None = None  # of the result; by default the clip's, or else the model's own
    image: Any = None  # to edit, to vary or to animate
    video: Any = None  # to edit, to continue or to redirect
    mask: Any = None  # white marks what to redraw
    sketch: Any = None
    recolour: bool = False
    keep: int | None = None  # frames of `video` to go on from
    strength: float = 0.4  # the share of `image` that a variation redraws

    def __post_init__(self) -> None:
        for name in ("frames", "keep"):
            if vars(self)[name] is not None:
                vars(self)[name] = _number(name, vars(self)[name], 1, MAX_FRAMES, whole=True)
        vars(self).update(strength=_number("strength", self.strength, 0, 1))
        edits = self.mask is not None or self.recolour
        if self.image is not None and self.video is not None:
            raise StudioError("give an image or a video, not both")
        if edits and self.source is None:
            raise StudioError(f"{'recolouring' if self.recolour else 'a mask'} needs an image or a video to work on")
        if self.keep is not None and (self.video is None or edits):
            raise StudioError("keep counts the frames of a video to go on from, and goes with no mask or recolouring")

    @property
    def source(self) -> Any:
        return self.image if self.video is None else self.video

    @property
    def source_role(self) -> str:
        return "image" if self.video is None else "video"

    @property
    def files(self) -> dict[str, Any]:
        return {role: vars(self)[role] for role in ("image", "video", "mask", "sketch") if vars(self)[role] is not None}


@dataclass(frozen=True)
class Request:
    """Draw `candidates` pictures, candidate i with seed + i, and keep the best `count`.

    A seed of `None` or -1 is replaced by a random one. A number that is `None` follows from the other.
    """

    prompt: str
    count: int | None = None
    candidates: int | None = None
    seed: int | None = None
    settings: Settings = field(default_factory=Settings)
    varied: bool = False  # keep different pictures rather than repeats, where they score nearly as well
    inputs: Inputs = field(default_factory=Inputs)

    def __post_init__(self) -> None:
        vars(self).update(prompt=checked_text("prompt", self.prompt))
        if not self.prompt and not self.inputs.files:
            raise StudioError("the prompt is empty; say what to draw, such as 'a fox'")
        for name in ("count", "candidates"):
            if vars(self)[name] is not None:
                vars(self)[name] = _number(name, vars(self)[name], 1, MAX_CANDIDATES, whole=True)
        if self.candidates and self.candidates < self.kept:
            raise StudioError(f"cannot keep {self.kept} pictures out of {self.candidates} candidates")
        if (self.candidates or CANDIDATES_PER_PICTURE * self.kept) * (self.inputs.frames or 1) > MAX_DRAWN_FRAMES:
            raise StudioError(f"candidates times frames must be at most {MAX_DRAWN_FRAMES:,}")
        highest = MAX_SEED + 1 - (self.candidates or CANDIDATES_PER_PICTURE * self.kept)
        seed = _number("seed", -1 if self.seed is None else self.seed, -1, highest, whole=True)
        vars(self).update(seed=secrets.randbelow(2**31) if seed == -1 else seed)

    @property
    def kept(self) -> int:
        """How many pictures come back."""
        return self.count or min(USUAL_COUNT, self.candidates or USUAL_COUNT)

    def seeds(self, can_rank: bool) -> range:
        """The seed of every candidate."""
        assert self.seed is not None
        usual = min(MAX_CANDIDATES, CANDIDATES_PER_PICTURE * self.kept) if can_rank else self.kept
        return range(self.seed, self.seed + (self.candidates or usual))
