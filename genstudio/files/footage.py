"""A picture, an animation, a video or a folder of frames, behind one interface that gives frames by time."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import IO

from PIL import Image

from genstudio.errors import StudioError, one_line
from genstudio.files import pictures
from genstudio.files.pictures import UnknownFormat, decode_picture, open_picture
from genstudio.files.videos import VIDEO_SUFFIXES, Shot, Video

SUFFIXES = pictures.SUFFIXES | VIDEO_SUFFIXES
ANIMATIONS = ("GIF", "WEBP", "PNG", "AVIF")  # the pages of a TIFF or the views of a JPEG are no frames
MAX_SECONDS, MAX_FRAME_PIXELS = 4 * 3600, 36_000_000
NUMBERED = re.compile(r"(.*?)(\d+)(\.\w+)")
ROUNDING = 0.006  # seconds; a GIF counts in hundredths

Opener = Callable[[], IO[bytes]]


@dataclass(frozen=True)
class Footage:
    """The message of any error is a bare reason, for the caller to attach to a name."""

    size: tuple[int, int]  # width and height as stored, before any turning upright
    shots: Callable[[], Iterator[Shot]]
    count: int | None = 1  # of its frames, where the header tells
    seconds: float | None = None  # likewise
    rate: float | None = None  # its mean frames a second; pictures and folders of frames have no time

    @property
    def is_clip(self) -> bool:
        return self.count != 1

    def frames(self, fps: float, channels: int = 3, at_least: int | None = None) -> Iterator[Image.Image]:
        """What is on screen `fps` times a second, upright. With `at_least`, frames may shrink to that short side."""
        tick = 0
        for shot in self.shots():
            end = tick / fps + 2 * ROUNDING if shot.end is None else shot.end
            if end > MAX_SECONDS:
                raise _too_long()
            image = None
            while tick == 0 or tick / fps + ROUNDING < end:
                image = image or shot.decode(channels, at_least)
                yield image
                tick += 1
                if shot.end is None:
                    break
        if not tick:
            raise StudioError("it holds no frame that decodes")


@contextmanager
def open_footage(file: Path | IO[bytes]) -> Iterator[Footage]:
    """Read the header, and refuse what is past the limits. The content decides the kind, not the name."""
    with ExitStack() as stack:
        opened = stack.enter_context(file.open("rb")) if isinstance(file, Path) else file
        try:
            footage = _of_picture(stack.enter_context(open_picture(opened)), opened)
        except UnknownFormat:
            opened.seek(0)
            video = stack.enter_context(Video.opened(opened))
            footage = Footage(video.size, video.shots, video.count, video.seconds, video.rate)
        if footage.is_clip and footage.size[0] * footage.size[1] > MAX_FRAME_PIXELS:
            raise StudioError(f"its frames have more than {MAX_FRAME_PIXELS // 10**6} million pixels")
        if (footage.seconds or 0) > MAX_SECONDS:
            raise _too_long()
        yield footage


def open_file(path: str | Path) -> IO[bytes]:
    return open(path, "rb")  # noqa: PTH123


def first_frame(path: Path, channels: int = 3) -> Image.Image:
    with open_footage(path) as footage:
        return next(footage.frames(1, channels))


def in_frame_order(names: list[str]) -> list[str] | None:
    """`names` by number, if there are several and they differ only in a number that rises in equal steps."""
    matches = [match for name in names if (match := NUMBERED.fullmatch(name))]
    if len(matches) < max(2, len(names)) or len({(match[1], match[3]) for match in matches}) > 1:
        return None
    matches.sort(key=lambda match: int(match[2]))
    steps = {int(after[2]) - int(before[2]) for before, after in pairwise(matches)}
    return [match[0] for match in matches] if len(steps) == 1 else None


def folder_footage(folder: Path) -> Footage:
    names = [path.name for path in folder.iterdir() if path.suffix.lower() in pictures.SUFFIXES and path.name[0] != "."]
    if not (ordered := in_frame_order(names)):
        raise StudioError("a folder must hold frames whose names differ only in a number that rises evenly")
    return sequence_footage([partial(open_file, folder / name) for name in ordered])


def sequence_footage(frames: Sequence[Opener]) -> Footage:
    """Pictures that are the frames of one clip, taken one for one at any rate."""

    def decode(opener: Opener, channels: int, at_least: int | None) -> Image.Image:
        with opener() as file, open_picture(file) as image:
            if image.size != size:
                raise StudioError("its frames differ in size")
            return decode_picture(image, channels, at_least)

    with frames[0]() as first, open_picture(first) as header:
        size = header.size
    return Footage(size, lambda: (Shot(None, partial(decode, opener)) for opener in frames), len(frames))


def _too_long() -> StudioError:
    return StudioError(f"it is longer than {MAX_SECONDS // 3600} hours")


def _of_picture(image: Image.Image, file: IO[bytes]) -> Footage:
    if image.format not in ANIMATIONS or not _guarded(lambda: getattr(image, "is_animated", False)):
        return Footage(image.size, lambda: iter([Shot(None, partial(decode_picture, image))]))
    first = int(bool(image.info.get("default_image")))  # an APNG may begin with a poster that never plays
    numbers = range(first, int(_guarded(lambda: image.n_frames)))  # type: ignore[attr-defined]

    def shots() -> Iterator[Shot]:
        end = 0.0
        with open_picture(file) as fresh:  # Pillow cannot rewind an APNG from its middle
            for number in numbers:
                end += _guarded(partial(_duration, fresh, number))
                yield Shot(end, partial(decode_picture, fresh))

    # A frame that stands for long is no sign of a slow clip, and the first often does.
    durations = [_guarded(partial(_duration, image, number)) for number in numbers[:4]]
    rate = 1 / fmean(each for each in durations if each < 1.5 * min(durations))
    return Footage(image.size, shots, max(2, len(numbers)), None, round(rate, 3))


def _duration(image: Image.Image, number: int) -> float:
    image.seek(number)
    image.load()
    milliseconds = image.info.get("duration") or 0
    return milliseconds / 1000 if milliseconds > 10 else 0.1  # as browsers play it


def _guarded(read: Callable[[], float]) -> float:
    try:
        return read()
    except Exception as error:  # each decoder has exceptions of its own
        raise StudioError(f"it is damaged ({one_line(error)})") from None
