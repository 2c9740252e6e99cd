"""Frames as PNG, MP4, GIF or WebP bytes that carry a text, and that text back from a file."""

import io
import tempfile
from collections.abc import Iterable
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import ExifTags, Image
from PIL.PngImagePlugin import PngInfo

from genstudio.files.pictures import UnknownFormat, on_white, open_picture
from genstudio.files.videos import Video

Format = Literal["png", "mp4", "gif", "webp"]

CHUNK = "parameters"
UNICODE = b"UNICODE\0"  # opens an EXIF comment in UTF-16


def encode_frames(frames: np.ndarray, kind: Format, fps: float, text: str = "") -> bytes:
    """For bytes [T, H, W, C]. PNG and WebP are lossless; MP4 and GIF put transparency on white."""
    if kind == "mp4":
        with tempfile.TemporaryDirectory() as folder:  # moving the index to the front takes a real file
            write_mp4(path := Path(folder) / "clip.mp4", frames, fps, text)
            return path.read_bytes()
    images, file, options = [Image.fromarray(frame) for frame in frames], io.BytesIO(), dict[str, Any]()
    if kind == "png":
        options = {"pnginfo": PngInfo(), "compress_level": 3 if frames[0].size < 2**22 else 1}
        if text:
            options["pnginfo"].add_text(CHUNK, text)
    elif kind == "webp":
        options = {"exif": Image.Exif(), "lossless": True, "method": 1, "quality": 20}
        options["exif"].get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.UserComment] = UNICODE + text.encode("utf-16-be")
    else:
        images, options = [on_white(image) for image in images], {"comment": text.encode()}
    if len(images) > 1:
        unit = 10 if kind == "gif" else 1  # milliseconds; rounding the starts keeps the errors from adding up
        starts = [unit * round(1000 * number / fps / unit) for number in range(len(images) + 1)]
        durations = [max(20, stop - start) if kind == "gif" else stop - start for start, stop in pairwise(starts)]
        options |= {"save_all": True, "append_images": images[1:], "duration": durations, "loop": 0}
    images[0].save(file, kind, **options)
    return file.getvalue()


def write_mp4(path: Path, frames: Iterable[np.ndarray], fps: float, text: str = "") -> None:
    """H.264 in yuv420p with even sides, which is what browsers play. An odd side repeats its last line."""
    import av

    with av.open(str(path.absolute()), "w", "mp4", options={"movflags": "faststart"}) as container:
        container.metadata["comment"] = text
        rate, scaler = Fraction(fps).limit_denominator(1001), av.video.reformatter.VideoReformatter()
        stream = container.add_stream("libx264", rate, options={"crf": "10", "preset": "veryfast"})
        codec = stream.codec_context
        codec.colorspace = codec.color_primaries = codec.color_range = 1  # BT.709, at limited range
        codec.color_trc, codec.pix_fmt = 13, "yuv420p"  # sRGB
        for number, pixels in enumerate(frames):
            opaque = np.asarray(on_white(Image.fromarray(pixels))) if pixels.shape[-1] == 4 else pixels
            even = np.pad(opaque, [(0, side % 2) for side in pixels.shape[:2]] + [(0, 0)], "edge")
            if number == 0:
                codec.height, codec.width = even.shape[:2]
            frame = av.VideoFrame.from_ndarray(even, "rgb24")
            container.mux(stream.encode(scaler.reformat(frame, format="yuv420p", dst_colorspace=1)))
        container.mux(stream.encode())


def read_carried_text(path: Path) -> str | None:
    try:
        with open_picture(path) as image:
            if image.format == "GIF":
                return image.info.get("comment", b"").decode(errors="replace")
            if image.format == "PNG":
                return image.info.get(CHUNK)
            comment = image.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.UserComment)
            known = isinstance(comment, bytes) and comment.startswith(UNICODE)
            return comment[len(UNICODE) :].decode("utf-16-be", "replace") if comment and known else None
    except UnknownFormat:
        with path.open("rb") as file, Video.opened(file) as video:
            return video.comment
