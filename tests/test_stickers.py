"""`data stickers`, against a small mirror on loopback."""

import base64
import hashlib
import io
import json
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from PIL import Image
from support import rows_of, write

from genstudio.data import emoji, stickers
from genstudio.data.painting import COLOURS
from genstudio.data.scan import scan
from genstudio.data.scenes import unseen

THINGS = [
    {"label": "red apple", "hexcode": "1", "group": 4, "tags": ["fruit", "red"]},
    {"label": "automobile", "hexcode": "2", "group": 5, "tags": ["car"]},
    {"label": "flag: Peru", "hexcode": "3", "group": 9},
]
SQUARE = {"body": '<path fill="red" d="M0 0h8v8H0z"/>'}
ICONS = {
    "width": 8,
    "height": 8,
    "icons": {"red-apple": SQUARE, "flag-peru": SQUARE},
    "aliases": {"automobile": {"parent": "red-apple"}},
}


def publish(folder, package, files):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        archive.add(write(folder / "source", {name: json.dumps(content) for name, content in files.items()}), "package")
    write(folder, {f"{package.name}/-/{package.name.rpartition('/')[2]}-{package.version}.tgz": file.getvalue()})
    return replace(package, sha512=base64.b64encode(hashlib.sha512(file.getvalue()).digest()).decode()[:32])


@pytest.fixture
def mirror(monkeypatch, tmp_path):
    folder = tmp_path / "mirror"
    monkeypatch.setattr(
        emoji,
        "NAMES",
        publish(folder, stickers.NAMES, {"en/data.json": THINGS, "en/shortcodes/github.json": {"2": "red_car"}}),
    )
    monkeypatch.setitem(stickers.STYLES, "noto", publish(folder, stickers.STYLES["noto"], {"icons.json": ICONS}))
    publish(folder, stickers.STYLES["blob"], {"icons.json": ICONS})
    monkeypatch.setattr(SimpleHTTPRequestHandler, "log_message", lambda *_: None)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("NPM_CONFIG_REGISTRY", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("GENSTUDIO_CACHE", str(tmp_path / "cache"))
        yield
        server.shutdown()


def test_stickers_come_with_captions_and_credits(mirror, run, tmp_path):
    assert run("data", "stickers", "--out", tmp_path / "out", "--styles", "noto", "--size", 32)[0] == 0
    assert sorted(path.stem for path in tmp_path.glob("out/noto/*.png")) == ["automobile", "red-apple"]
    image = Image.open(tmp_path / "out/noto/red-apple.png")
    assert image.size == (32, 32) and image.getpixel((16, 16)) == (255, 0, 0, 255) and image.getpixel((0, 0))[3] == 0
    assert {"an automobile", "car", "red car"} <= set((tmp_path / "out/noto/automobile.txt").read_text().splitlines())
    assert "Noto Emoji, by Google" in (tmp_path / "out/CREDITS.md").read_text()


def test_colours_keep_luma_and_motions_stay_in_view(mirror, run, tmp_path):
    command = ("data", "stickers", "--styles", "noto", "--size", 64, "--out")
    assert run(*command, tmp_path / "a", "--colours", 7)[0] == run(*command, tmp_path / "b", "--motions", 8)[0] == 0
    red, blue = (Image.open(tmp_path / f"a/noto/automobile{name}.png") for name in ("", "-in-blue"))
    assert (
        np.abs(np.array(red.convert("L"), int) - blue.convert("L")).max() <= 1
        and np.argmax(blue.getpixel((32, 32))[:3]) == 2
    )
    assert "a blue automobile" in (tmp_path / "a/noto/automobile-in-blue.txt").read_text()
    assert not list(tmp_path.glob("a/noto/red-apple-*"))
    items = scan(tmp_path / "b").items
    assert len(items) == 16 and any("an automobile moving left" in item.captions for item in items)
    for item in items:
        with item.footage() as footage:
            areas = [(np.array(frame)[..., 1] < 128).sum() for frame in footage.frames(8)]
        assert len(areas) in (8, 16) and min(areas) == areas[0]
        assert (areas[-1] > 1.5 * areas[0]) == ("growing" in item.source)


def test_scenes_show_what_their_captions_say_and_hold_combinations_out(mirror, run, tmp_path):
    assert run("data", "stickers", "--styles=noto", "--size=32", "--scenes=400", "--out", tmp_path / "s")[0] == 0
    things, checked = json.loads((tmp_path / "s/glossary.json").read_text())["things"], 0
    assert things == {"apple": ["noto"], "car": ["noto"]}
    withheld = [f"{colour} {thing}" for colour in COLOURS for thing in things if unseen(colour, thing)]
    for row in rows_of(tmp_path / "s/metadata.jsonl"):
        assert withheld and not any(each in text for each in withheld for text in row["text"])
        for (left, top, side, _), thing in zip(*row["objects"].values(), strict=True):
            pixel = Image.open(tmp_path / "s" / row["file_name"]).getpixel((left + side // 2, top + side // 2))
            for channel, colour in ((1, "green"), (2, "blue")):
                if f"{colour} {thing}" in row["plain"][0] and len({*row["objects"]["category"]}) == 2:
                    checked += 1
                    assert np.argmax(pixel) == channel
    assert checked > 5


def test_what_goes_wrong_is_named(mirror, refused, tmp_path):
    command = ("data", "stickers", "--out", tmp_path / "out", "--styles")
    assert "not the published file" in refused(*command, "blob")
    assert "cannot download" in refused(*command, "fluent")
    assert "the styles are" in refused(*command, "cubist")
    write(tmp_path, {"out/mine.png": b""})
    assert "other files" in refused(*command, "noto")
