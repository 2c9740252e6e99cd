"""The `parameters` text, in which image tools keep a picture's settings.

It is the prompt, an optional "Negative prompt:" line, then one line of "Key: value" pairs.
"""

import re
from pathlib import Path

from genstudio.errors import StudioError
from genstudio.files.saving import read_carried_text
from genstudio.settings import Inputs, Request, Settings

NEGATIVE = "Negative prompt:"
PAIR = re.compile(r'(?:^|,)\s*(\w[\w /-]{0,40}):\s*("[^"]*"|[^,]*)')
KEYS = {"Guidance": "guidance", "Temperature": "temperature", "Top-k": "top_k", "Top-p": "top_p", "Min-p": "min_p"}


def format_parameters(prompt: str, seed: int, settings: Settings, others: dict[str, object]) -> str:
    pairs = {"Seed": seed, **{key: getattr(settings, name) for key, name in KEYS.items()}, **others}
    negative = [f"{NEGATIVE} {settings.negative}"] if settings.negative else []
    return "\n".join([prompt, *negative, ", ".join(f"{key}: {value}" for key, value in pairs.items())])


def parse_parameters(text: str) -> tuple[Request, dict[str, str]]:
    """The request that draws this one picture again, and all of its pairs."""
    body, _, last = text.strip().rpartition("\n")
    pairs = {key: value.strip() for key, value in PAIR.findall(last)}
    if "Seed" not in pairs:
        raise StudioError("its settings have no seed")
    prompt, _, negative = body.partition(f"\n{NEGATIVE}")
    try:
        names = {"CFG scale": "guidance", **KEYS}  # the first is what diffusion tools call it
        numbers = {name: float(pairs[key]) for key, name in names.items() if key in pairs}
        seed, frames = int(pairs["Seed"]), int(pairs["Frames"]) if "Frames" in pairs else None
    except ValueError:
        raise StudioError("its settings hold something that is not a number") from None
    if not prompt.strip():
        raise StudioError("it was made from other files, with no prompt")
    settings = Settings(negative=negative, **numbers)  # type: ignore[arg-type]
    return Request(prompt, 1, 1, seed, settings, inputs=Inputs(frames)), pairs


def read_parameters(path: Path) -> tuple[Request, dict[str, str]]:
    try:
        if not (text := read_carried_text(path)):
            raise StudioError("it carries no settings")
        return parse_parameters(text)
    except StudioError as error:
        raise StudioError(f"cannot restore from {path.name}: {error}") from None
