"""Writes that land whole or not at all, and the one way that text is read."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from genstudio.errors import StudioError

PARTIAL = ".partial"
OUTPUT_MARKER = ".genstudio-output"


def writable_folder(folder: Path) -> Path:
    """Create `folder` and prove that it takes files, so that no work is done only to be lost."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        reason = "it is a file, not a folder" if folder.is_file() else error.strerror
        raise StudioError(f"cannot write to {folder}: {reason}") from None
    return folder


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block ends without an error."""
    scratch = path.with_name(f".{path.name}{PARTIAL}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder whose contents land in `folder`, which must be absent or empty, if no error comes."""
    if folder.is_file() or (folder.is_dir() and any(path.name != ".DS_Store" for path in folder.iterdir())):
        raise StudioError(f"{folder} already holds something; choose a new folder")
    with tempfile.TemporaryDirectory(
        PARTIAL, ".", folder if folder.is_dir() else writable_folder(folder.parent)
    ) as name:
        yield Path(name)
        folder.mkdir(exist_ok=True)
        for path in Path(name).iterdir():
            path.replace(folder / path.name)


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def decode_text(content: bytes, source: object) -> str:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise StudioError(f"{source} is not UTF-8 text; save it as UTF-8")
    return text


def read_text(path: Path) -> str:
    return decode_text(path.read_bytes(), path)


def cache_folder() -> Path:
    """Where downloads, decoded pictures and codes are kept. All of it can be deleted at any time."""
    return Path(os.environ.get("GENSTUDIO_CACHE") or platformdirs.user_cache_dir("genstudio"))


def output_folder(folder: Path, purpose: str) -> bool:
    """Prepare a folder for output, and say whether it holds nothing but earlier output of this `purpose`.

    A folder that starts out empty gets a marker, which keeps it from ever being read as data.
    """
    marker = writable_folder(folder) / OUTPUT_MARKER
    if not any(path.name != ".DS_Store" for path in folder.iterdir()):
        marker.write_text(purpose)
    return marker.is_file() and marker.read_text() == purpose
