"""Which column of a table holds the captions."""

from collections.abc import Iterable
from typing import Any

from genstudio.errors import StudioError
from genstudio.files.tables import column_name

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
