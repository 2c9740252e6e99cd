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

import pytest
from PIL import Image
from support import write

from genstudio.data import stickers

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
        stickers,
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


def test_what_goes_wrong_is_named(mirror, refused, tmp_path):
    command = ("data", "stickers", "--out", tmp_path / "out", "--styles")
    assert "not the published file" in refused(*command, "blob")
    assert "cannot download" in refused(*command, "fluent")
    assert "the styles are" in refused(*command, "cubist")
    write(tmp_path, {"out/mine.png": b""})
    assert "other files" in refused(*command, "noto")
