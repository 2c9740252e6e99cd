"""Video files, decoded in order through PyAV. A frame counts only once it has decoded, whatever the header says."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, NamedTuple

from PIL import Image

from genstudio.errors import StudioError, one_line
from genstudio.files.pictures import decode_picture

VIDEO_SUFFIXES = frozenset((".avi", ".m4v", ".mkv", ".mov", ".mp4", ".webm"))
# Named one by one, because FFmpeg also reads playlists, which would have it open other files and addresses.
OPTIONS = {"format_whitelist": "mov,matroska,avi", "protocol_whitelist": "none"}
WITH_ALPHA = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own decoders drop a WebM's transparency


class Shot(NamedTuple):
    """One stored frame. It must be decoded before the next is asked for."""

    end: float | None  # seconds from the start of the clip, or None where there is no time
    decode: Callable[[int, int | None], Image.Image]  # given channels, and the shortest side needed


class Video:
    def __init__(self, container: Any) -> None:
        import av

        self.container, self.stream = container, container.streams.best("video")
        if self.stream is None or self.stream.codec_context is None or not self.stream.codec_context.width:
            raise StudioError("it holds no video that can be decoded")
        stream = self.stream
        self.size: tuple[int, int] = stream.codec_context.width, stream.codec_context.height
        self.rate = min(240.0, float(stream.average_rate or stream.guessed_rate or 25))
        self.promised = float(stream.duration * stream.time_base) if stream.duration else None
        self.seconds = self.promised or (container.duration and container.duration / av.time_base) or None
        self.count = max(2, round(self.seconds * self.rate)) if self.seconds else None
        self.comment = next((value for key, value in container.metadata.items() if key.lower() == "comment"), None)
        self._scaler = av.video.reformatter.VideoReformatter()

    @classmethod
    @contextmanager
    def opened(cls, file: IO[bytes]) -> Iterator["Video"]:
        import av

        try:
            container = av.open(file, "r", container_options=OPTIONS)
        except (av.FFmpegError, OSError, ValueError):
            raise StudioError("it is not a picture or clip in a known format") from None
        with container:
            yield cls(container)

    def shots(self) -> Iterator[Shot]:
        """Each frame stands until the next begins. Frames that a trim hides are never given."""
        held, origin, start = None, 0.0, 0.0
        for frame in self._decoded():
            if held is None:
                origin = frame.time or 0.0
            else:
                start = start + 1 / self.rate if frame.time is None else max(start, frame.time - origin)
                yield Shot(start, partial(self._upright, held))
            held = frame
        if held is not None:
            end = start + (float(held.duration * held.time_base) if held.duration and held.time_base else 1 / self.rate)
            if self.promised and end + origin + 2 / self.rate < 0.9 * self.promised:
                raise StudioError(f"it is cut short: {end:.1f} of its {self.promised:.1f} s decode")
            yield Shot(end, partial(self._upright, held))

    def _decoded(self) -> Iterator[Any]:
        import av

        decoder = self.stream.codec_context
        if decoder.name in WITH_ALPHA and "alpha_mode" in map(str.lower, self.stream.metadata):
            decoder = av.CodecContext.create(WITH_ALPHA[decoder.name], "r")
        decoder.thread_type = "AUTO"
        try:
            for packet in self.container.demux(self.stream):
                for frame in decoder.decode(packet):
                    frame.time_base = self.stream.time_base
                    yield frame
        except (av.FFmpegError, IndexError) as error:
            raise StudioError(f"it is damaged ({getattr(error, 'strerror', None) or one_line(error)})") from None

    def _upright(self, frame: Any, channels: int, at_least: int | None) -> Image.Image:
        width, height = self.size
        width = round(width * min(8, self.stream.sample_aspect_ratio or 1))
        # RGB is what lossless clips hold, and they must give the very pixels that a PNG does.
        scale = min(1, 2 * at_least / min(width, height)) if at_least and not frame.format.is_rgb else 1
        alpha = frame.format.has_palette or any(component.is_alpha for component in frame.format.components)
        size = max(1, round(width * scale)), max(1, round(height * scale))
        pixels = self._scaler.reformat(frame, *size, "rgba" if alpha else "rgb24", interpolation="AREA").to_ndarray()
        return decode_picture(Image.fromarray(pixels).rotate(90 * round(frame.rotation / 90), expand=True), channels)
