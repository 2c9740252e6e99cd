"""Picture files as people have them, and the caches that hold them."""

import io
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms
from support import encoded, write, write_shapes

from genstudio import StudioError, Tokenizer
from genstudio.data import cache
from genstudio.data.dataset import load_dataset
from genstudio.data.prepare import Preparation
from genstudio.data.scan import scan
from genstudio.data.split import split
from genstudio.files.pictures import fit_picture, read_picture

SMALL = Preparation(16, 16)


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_orientation(kind):
    lying, exif = Image.new("RGB", (40, 20), "blue"), Image.Exif()
    lying.paste("red", (0, 0, 20, 20))
    exif[0x0112] = 6
    upright = read_picture(saved(lying, kind, exif=exif))
    assert upright.size == (20, 40) and upright.getpixel((10, 5)) == pytest.approx((255, 0, 0), abs=8)


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [
        ("RGBA", "PNG", {}),
        ("LA", "PNG", {}),
        ("RGBA", "WEBP", {}),
        ("P", "PNG", {"transparency": 0}),
        ("P", "GIF", {"transparency": 0}),
        ("RGB", "PNG", {"transparency": (0, 0, 0)}),
    ],
)
def test_transparency_is_white_or_kept(mode, kind, options):
    clear = Image.new(mode, (8, 8))
    assert read_picture(saved(clear, kind, **options)).getpixel((0, 0)) == (255, 255, 255)
    assert read_picture(saved(clear, kind, **options), channels=4).getpixel((0, 0)) == (255, 255, 255, 0)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bit_grey_is_scaled(kind):
    image = read_picture(saved(Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16)), kind))
    assert np.array(image)[0, :, 0].tolist() == [0, 100, 255]


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("L", "JPEG"), ("RGB", "WEBP"), ("RGB", "AVIF"), ("RGB", "BMP")],
)
def test_modes_and_formats(mode, kind):
    image = read_picture(saved(Image.new("RGB", (33, 17), (200, 100, 50)).convert(mode), kind))
    assert image.size == (33, 17)
    assert image.getpixel((5, 5)) == pytest.approx((124,) * 3 if mode == "L" else (200, 100, 50), abs=5)


def test_a_phones_heic_is_upright():
    """The file holds 64×32 pixels, red on the left, and says to turn them a quarter clockwise."""
    image = read_picture(Path(__file__).parent / "stored" / "turned.heic")
    assert image.size == (32, 64) and image.getpixel((16, 8)) == pytest.approx((255, 0, 0), abs=10)


def test_a_colour_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    image = Image.new("RGB", (8, 8), (200, 100, 50))
    assert read_picture(saved(image, "PNG", icc_profile=swapped)).getpixel((0, 0)) == pytest.approx(
        (50, 100, 200), abs=2
    )
    assert read_picture(saved(image, "PNG", icc_profile=b"broken")).getpixel((0, 0)) == (200, 100, 50)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_000, 60_000])
def test_a_picture_past_the_pixel_limit_is_refused_by_its_header(side):
    png = bytearray(encoded())
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    with pytest.raises(StudioError, match="more than 160 million pixels"):
        read_picture(io.BytesIO(png))


def test_crop_and_pad():
    wide = Image.new("RGB", (90, 30), "blue")
    wide.paste("red", (25, 0, 65, 30))
    assert fit_picture(wide, 60, 60, "crop").getcolors() == [(3600, (255, 0, 0))]
    padded = fit_picture(wide, 60, 60, "pad")
    assert [padded.getpixel(at) for at in ((30, 5), (3, 30), (30, 30))] == [(255, 255, 255), (0, 0, 255), (255, 0, 0)]


def test_native_crops_keep_the_pictures_own_pixels(tmp_path):
    stripes = np.zeros((200, 200, 3), np.uint8)
    stripes[::2] = 255
    Image.fromarray(stripes).save(tmp_path / "a.png")
    whole, *crops = load_dataset(scan(tmp_path), Preparation(16, 24, fit="native", crops=3)).pixels[np.arange(4)]
    assert whole.shape == (1, 16, 24, 3) and whole.float().std() < 10
    assert all(crop.unique().tolist() == [0, 255] for crop in crops)


def test_only_what_changed_is_decoded_again(monkeypatch, tmp_path):
    decoded, prepare = [], cache.prepare
    monkeypatch.setattr(cache, "prepare", lambda item, how: decoded.append(item.source) or prepare(item, how))

    def load():
        decoded.clear()
        dataset = load_dataset(scan(tmp_path), SMALL)
        assert list(dataset.skipped) == ["bad.png"]
        return dataset.pixels[np.arange(len(dataset.items))][:, 0, 0, 0].argmax(-1).tolist(), sorted(decoded)

    write(tmp_path, {"a.bmp": encoded("red", kind="BMP"), "c.png": encoded("blue"), "bad.png": b""})
    assert load() == ([0, 2], ["a.bmp", "bad.png", "c.png"])
    assert load() == ([0, 2], [])
    write(tmp_path, {"b.png": encoded("green")})
    assert load() == ([0, 1, 2], ["b.png"])
    other = write(tmp_path / ".other", {"a.bmp": encoded("blue", kind="BMP")}) / "a.bmp"
    shutil.copystat(tmp_path / "a.bmp", other)
    shutil.copy2(other, tmp_path / "a.bmp")  # the same size and modification time
    assert load() == ([2, 1, 2], ["a.bmp"])
    (tmp_path / "b.png").unlink()
    assert load() == ([2, 2], [])


def test_codes_are_computed_once_for_each_tokenizer_and_each_state_of_the_data(tiny, tmp_path):
    data, first, second = write_shapes(tmp_path, 3), Tokenizer.load(), Tokenizer.load(tiny)
    for tokenizer, colour in ((first, "red"), (second, "red"), (first, "blue")):
        dataset = load_dataset(scan(write(data, {"000.png": encoded(colour)})), SMALL)
        assert torch.equal(
            dataset.codes(tokenizer)[np.arange(3)].long(), tokenizer.encode(dataset.pixels[np.arange(3)])
        )
    first.encode = None
    assert len(load_dataset(scan(data), SMALL).codes(first)) == 3


def test_a_damaged_cache_is_built_again(tmp_path):
    dataset = load_dataset(scan(write_shapes(tmp_path, 3)), SMALL)
    before = dataset.pixels[np.arange(3)]
    next(dataset.folder.glob("*.pixels")).write_bytes(b"cut")
    assert torch.equal(load_dataset(scan(tmp_path), SMALL).pixels[np.arange(3)], before)


def test_duplicates_do_not_cross_the_split(tmp_path):
    for index, noise in enumerate(np.random.default_rng(0).integers(0, 256, (40, 4, 4, 3), np.uint8)):
        image = Image.fromarray(noise).resize((128, 128), Image.Resampling.BICUBIC)
        image.save(tmp_path / f"{index}.png")
        image.save(tmp_path / f"{index}.copy.png")
        image.resize((90, 90)).save(tmp_path / f"{index}.jpg", quality=80)
    dataset = load_dataset(scan(tmp_path), Preparation(32, 32))
    rows = split(dataset, 0.1, captioned_only=False)
    training, held_out = (
        {dataset.item(row).source.split(".")[0] for row in some} for some in (rows.training, rows.held_out)
    )
    assert len(held_out) >= 8 and not training & held_out
    assert len(rows.training) + len(rows.held_out) == 120


def test_repeat_counts_weight_the_training_rows(tmp_path):
    dataset = load_dataset(
        scan(write(tmp_path, {"10_dog/a.png": encoded("red"), "30_cat/a.png": encoded("blue")})), SMALL
    )
    assert split(dataset, 0, captioned_only=True).training.tolist() == [0, 1, 1, 1]
