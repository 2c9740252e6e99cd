"""What a scan of a dataset finds, before any picture is decoded."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from genstudio.errors import StudioError
from genstudio.files.footage import Footage, Opener, open_footage, sequence_footage
from genstudio.files.sketches import SketchKind
from genstudio.files.videos import VIDEO_SUFFIXES
from genstudio.models.detector import Region


@dataclass(slots=True)
class Item:
    source: str  # unique in its dataset: a relative path, with the member or row where the file holds many
    stamp: str  # changes whenever the picture may have
    open: Opener
    captions: tuple[str, ...] = ()
    repeats: int = 1
    layout: str = "uncaptioned"  # where its captions came from
    container: str | None = None  # the tar or Parquet file that holds it
    frames: tuple["Item", ...] = ()  # if it is a folder of frames
    sketch: "Item | None" = None
    questions: tuple[tuple[str, str], ...] = ()  # each with its answer
    regions: tuple[Region, ...] = ()

    @property
    def is_video(self) -> bool:
        """By its name."""
        return os.path.splitext(self.source)[1].lower() in VIDEO_SUFFIXES  # noqa: PTH122

    @contextmanager
    def footage(self) -> Iterator[Footage]:
        if self.frames:
            yield sequence_footage([frame.open for frame in self.frames])
        else:
            with self.open() as file, open_footage(file) as footage:
                yield footage


@dataclass
class Scan:
    root: Path
    items: list[Item] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # the reason, by source
    caption_problem: str | None = None  # stops whatever needs captions, and nothing else
    sequences: list[Item] = field(default_factory=list)  # folders of `items` that may be clips; see `with_sequences`
    items_as_clips: list[Item] = field(default_factory=list)
    sketch_kinds: set[SketchKind] = field(default_factory=set)

    def nothing_readable(self, skipped: dict[str, str]) -> StudioError:
        example = next(
            (f"; {len(skipped):,} skipped, such as {name}: {reason}" for name, reason in skipped.items()), ""
        )
        return StudioError(f"found no readable picture or clip in {self.root}{example}")

    def require_captions(self, items: list[Item]) -> None:
        if self.caption_problem:
            raise StudioError(self.caption_problem)
        if not items:
            raise self.nothing_readable(self.skipped)
        if not any(item.captions for item in items):
            cause = next((f" ({name}: {reason})" for name, reason in self.skipped.items() if "UTF-8" in reason), "")
            remedy = "put x.txt beside each x.jpg, sort them into folders named in words, or run `genstudio caption`"
            raise StudioError(
                f"no picture in {self.root} has a caption{cause}, and only a tokenizer trains without; {remedy}"
            )


def stamp_of(path: str | Path) -> str:
    """The change time is in it because copying tools restore the modification time."""
    status = os.stat(path)  # noqa: PTH116
    if not stat.S_ISREG(status.st_mode):  # reading a pipe would never end
        raise OSError(0, "it is not a regular file")
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def caption_lines(text: str) -> tuple[str, ...]:
    """One caption a line."""
    return tuple(dict.fromkeys(" ".join(line.split()) for line in text.splitlines() if line.strip()))


def is_clutter(name: str) -> bool:
    """Hidden files and folders, and those that systems scatter, such as macOS's `._x.jpg`."""
    return (name.startswith(".") and name not in (".", "..")) or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
