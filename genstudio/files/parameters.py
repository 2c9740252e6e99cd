"""The `parameters` text chunk, in which image tools keep a picture's settings.

It is the prompt, an optional "Negative prompt:" line, then one line of "Key: value" pairs.
"""

import re
from pathlib import Path

from genstudio.errors import StudioError
from genstudio.files.pictures import open_picture
from genstudio.settings import Request, Settings

CHUNK = "parameters"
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
        seed = int(pairs["Seed"])
    except ValueError:
        raise StudioError("its settings hold something that is not a number") from None
    return Request(prompt, 1, 1, seed, Settings(negative=negative, **numbers)), pairs  # type: ignore[arg-type]


def read_parameters(path: Path) -> tuple[Request, dict[str, str]]:
    try:
        with open_picture(path) as image:
            text = image.info.get(CHUNK)
        if not isinstance(text, str):
            raise StudioError("it carries no settings")
        return parse_parameters(text)
    except StudioError as error:
        raise StudioError(f"cannot restore from {path.name}: {error}") from None
