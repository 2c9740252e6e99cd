"""What the columns of a table hold: captions, questions and regions."""

from collections.abc import Iterable
from typing import Any

from genstudio.errors import StudioError
from genstudio.files.tables import column_name
from genstudio.models.detector import Region

USUAL = {"text", "caption", "captions", "prompt", "description", "txt"}
NEVER = {
    "id",
    "image_id",
    "key",
    "url",
    "source",
    "split",
    "status",
    "sha256",
    "md5",
    "exif",
    "error_message",
    "license",
}


def captions_in(value: Any) -> tuple[str, ...]:
    """A cell holds one caption, or a list of them."""
    texts = [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)]
    return tuple(
        dict.fromkeys(" ".join(text.encode(errors="replace").decode().split()) for text in texts if text.strip())
    )


def questions_in(row: dict[str, Any]) -> tuple[tuple[str, str], ...]:
    """From `question` and `answer`, or `questions` and `answers`: one of each, or two lists of equal length."""
    cells = [row.get(name, row.get(f"{name}s")) for name in ("question", "answer")]
    asked, answers = (cell if isinstance(cell, list) else [cell] for cell in cells)
    if len(asked) == 1:  # VQA lists several people's answers to one question
        asked = asked * len(answers)
    pairs = zip(asked, answers, strict=True) if len(asked) == len(answers) else ()
    texts = ([str(each).strip() for each in pair if isinstance(each, str | int | float)] for pair in pairs)
    return tuple((pair[0], pair[1]) for pair in texts if len(pair) == 2 and all(pair))


def regions_in(row: dict[str, Any]) -> tuple[Region, ...]:
    """From Hugging Face's `objects`, which lists each `bbox` and `category`."""
    objects = row.get("objects")
    if not isinstance(objects, dict) or not isinstance(boxes := objects.get("bbox"), list):
        return ()
    tags = objects.get("category", objects.get("categories"))
    tags = tags if isinstance(tags, list) and len(tags) == len(boxes) else [""] * len(boxes)
    return tuple(
        Region(tuple(box), tag if isinstance(tag, str) else "")
        for box, tag in zip(boxes, tags, strict=True)
        if is_box(box)
    )


def is_box(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 4 and all(isinstance(each, int | float) for each in value)


def is_text(value: Any) -> bool:
    return any(any(map(str.isalpha, caption)) for caption in captions_in(value))


def caption_column(text_columns: Iterable[str], asked: str | None, source: object) -> str | None:
    """The one that was asked for, the only one with a usual name, or the only one at all."""
    names = list(text_columns)
    if asked is not None:
        choices = [name for name in names if column_name(name) == column_name(asked)]
        if not choices:
            raise StudioError(f"{source} has no text column {asked!r}; it has {', '.join(names) or 'none'}")
        return choices[0]
    choices = [name for name in names if column_name(name) in USUAL]
    choices = choices or [name for name in names if column_name(name) not in NEVER and not name.startswith("__")]
    if len(choices) > 1:
        raise StudioError(f"the captions in {source} could be {' or '.join(choices)}; choose with --caption-column")
    return choices[0] if choices else None
