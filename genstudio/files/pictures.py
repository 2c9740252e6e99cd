"""Picture files as people have them, read into upright 8-bit sRGB."""

import io
from functools import cache
from pathlib import Path
from typing import IO, Literal

import numpy as np
from PIL import Image, ImageCms, ImageOps

from genstudio.errors import StudioError, one_line

SUFFIXES = frozenset(".apng .avif .bmp .gif .heic .heif .jfif .jpeg .jpg .pgm .png .ppm .tif .tiff .webp".split())  # noqa: SIM905
# Named one by one, because Pillow hands some other formats to outside programs.
FORMATS = ("PNG", "JPEG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM", "HEIF")
MAX_PIXELS = 160_000_000

Fit = Literal["crop", "pad", "native"]


class UnknownFormat(StudioError):
    """The file is no picture, though it may be a video."""


@cache
def _register_formats() -> None:
    import pi_heif

    pi_heif.register_heif_opener()
    Image.init()


def open_picture(file: Path | IO[bytes]) -> Image.Image:
    """Read a picture's header. The message of any error is a bare reason, for the caller to attach to a name."""
    _register_formats()
    too_large = StudioError(f"it has more than {MAX_PIXELS // 10**6} million pixels")
    try:
        image = Image.open(file, formats=FORMATS)
    except Image.DecompressionBombError:
        raise too_large from None
    except Image.UnidentifiedImageError:
        raise UnknownFormat("it is not a picture in a known format") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise StudioError(getattr(error, "strerror", None) or f"it is damaged ({one_line(error)})") from None
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise too_large
    return image


def decode_picture(image: Image.Image, channels: int = 3, at_least: int | None = None) -> Image.Image:
    """The pixels of an opened picture, as RGB on white or as RGBA.

    `at_least` is the shortest side that the caller needs: a JPEG then decodes at up to an eighth of its size.
    """
    try:
        if at_least:
            image.draft(None, (2 * at_least, 2 * at_least))
        image = ImageOps.exif_transpose(image)
    except Exception as error:  # each decoder has exceptions of its own
        raise StudioError(f"it is damaged ({one_line(error)})") from None
    image = _to_srgb(_to_8_bits(image))
    if channels == 4:
        return _on_white_where_clear(image.convert("RGBA"))
    return on_white(image) if image.has_transparency_data else image.convert("RGB")


def read_picture(file: Path | IO[bytes], channels: int = 3) -> Image.Image:
    with open_picture(file) as image:
        return decode_picture(image, channels)


def on_white(image: Image.Image) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def _on_white_where_clear(image: Image.Image) -> Image.Image:
    """Files keep arbitrary colours under fully clear pixels, which a tokenizer would waste codes on."""
    pixels = np.array(image)
    pixels[pixels[..., 3] == 0, :3] = 255
    return Image.fromarray(pixels)


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep grey to white, where it should scale."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    white = next((top for top in (1, 255) if image.mode == "F" and values.max() <= top), 65535)
    return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))


def _to_srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if not profile or image.mode not in ("RGB", "RGBA", "CMYK"):
        return image
    if image.has_transparency_data:
        image = image.convert("RGBA")
    try:
        mode = "RGBA" if image.mode == "RGBA" else "RGB"
        return ImageCms.profileToProfile(image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode=mode)  # type: ignore[return-value]
    except ImageCms.PyCMSError:  # browsers, too, show a picture whose profile is broken as it stands
        return image


def fit_picture(
    image: Image.Image, height: int, width: int, fit: Fit = "crop", method: Image.Resampling = Image.Resampling.LANCZOS
) -> Image.Image:
    """Scale to cover and crop the centre, or scale to fit and pad with white (clear, for RGBA)."""
    if fit == "pad":
        inner = min(width / image.width, height / image.height)
        size = max(1, round(image.width * inner)), max(1, round(image.height * inner))
        canvas = Image.new(image.mode, (width, height), (255, 255, 255, 0) if image.mode == "RGBA" else "white")
        canvas.paste(image.resize(size, method), ((width - size[0]) // 2, (height - size[1]) // 2))
        return canvas
    return ImageOps.fit(image, (width, height), method)
