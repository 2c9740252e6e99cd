"""Openly licensed emoji art and its names, as they are published on npm."""

import base64
import hashlib
import io
import json
import os
import re
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from PIL import Image

from genstudio.errors import StudioError, one_line
from genstudio.files.disk import cache_folder, writable_folder, write_whole


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    sha512: str  # its first 32 characters in base64, as npm lists it
    credit: str


NAMES = Package(
    "emojibase-data", "18.0.0", "TPPRRYv2zPd0jKI+pTpMquwWNZXYAsC3",
    "Names and tags: Emojibase, by Miles Johnson, from Unicode CLDR (https://emojibase.dev). MIT.",
)  # fmt: skip
STYLES = {
    "twemoji": Package(
        "@iconify-json/twemoji", "1.2.5", "uKpuIEV0v6K5BW3Mjdyl+XKFVAbbcPxA",
        "Twemoji, by Twitter and contributors (https://github.com/jdecked/twemoji). CC-BY-4.0.",
    ),
    "noto": Package(
        "@iconify-json/noto", "1.2.9", "DQiuXENbun41ch+XPSV55H9FaWKpHTyz",
        "Noto Emoji, by Google (https://github.com/googlefonts/noto-emoji). Apache-2.0.",
    ),
    "fluent": Package(
        "@iconify-json/fluent-emoji-flat", "1.2.6", "RY47RgPb47fYUiyrA64sIOL0+UU02s29",
        "Fluent Emoji, by Microsoft (https://github.com/microsoft/fluentui-emoji). MIT.",
    ),
    "emojione": Package(
        "@iconify-json/emojione", "1.2.3", "T9+T3HIbJNLKKsmxYKlaYhvnHYkz/HNY",
        "Emoji One 2.3, by Emoji One (https://github.com/EmojiTwo/emojitwo). CC-BY-4.0.",
    ),
    "blob": Package(
        "@iconify-json/noto-v1", "1.2.5", "/DsVMius69Q0fRS53z7QK1TROSuar606",
        "Noto Emoji v1, by Google (https://github.com/googlefonts/noto-emoji). Apache-2.0.",
    ),
    "firefox": Package(
        "@iconify-json/fxemoji", "1.2.2", "UAasRaxzFUKfIGSmLwnoarsssA4LX0VL",
        "Firefox OS Emoji, by Mozilla (https://github.com/mozilla/fxemoji). Apache-2.0.",
    ),
}  # fmt: skip
# Emojibase's numbers. People, symbols and flags are left out: they are many, and nearly alike.
GROUPS = {"smileys": 0, "nature": 3, "food": 4, "travel": 5, "activities": 6, "objects": 7}


@dataclass(frozen=True)
class Emoji:
    name: str
    tags: list[str]
    shortcodes: list[str]  # as words
    art: dict[str, str]  # an SVG document for each style that has it


def read_emoji(styles: Sequence[str], groups: Sequence[str]) -> list[Emoji]:
    """Of `STYLES` and `GROUPS`, by name."""
    numbers, shortcodes = {GROUPS[group] for group in groups}, read_member(NAMES, "en/shortcodes/github.json")
    art, found = {style: _drawings(read_member(STYLES[style], "icons.json")) for style in styles}, []
    for entry in read_member(NAMES, "en/data.json"):
        if entry.get("group") in numbers:
            name, codes = entry["label"].lower(), shortcodes.get(entry["hexcode"], [])
            codes = [code.replace("_", " ") for code in ([codes] if isinstance(codes, str) else codes)]
            drawn = {style: drawings[_key(name)] for style, drawings in art.items() if _key(name) in drawings}
            found.append(Emoji(name, entry.get("tags", []), codes, drawn))
    return found


def render(svg: str, size: int) -> Image.Image:
    import resvg_py

    png = resvg_py.svg_to_bytes(svg_string=svg, width=size, height=size, skip_system_fonts=True)
    return Image.open(io.BytesIO(png))


def with_article(name: str) -> str:
    return name if re.search(r"[^sua]s$", name) else f"{'an' if re.match('[aeio]|u(?!ni|fo)', name) else 'a'} {name}"


def _key(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name)


def _drawings(icons: dict[str, Any]) -> dict[str, str]:
    """An Iconify set as square SVG documents with a small margin, by `_key`."""
    entries = {name: icons["icons"].get(alias["parent"]) for name, alias in icons.get("aliases", {}).items()}
    drawings = {}
    for name, icon in (entries | icons["icons"]).items():
        if icon:
            width, height = (icon.get(side, icons.get(side, 16)) for side in ("width", "height"))
            side = 1.08 * max(width, height)
            box = f"{(width - side) / 2} {(height - side) / 2} {side} {side}"
            drawings[_key(name)] = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{box}">{icon["body"]}</svg>'
    return drawings


def read_member(package: Package, member: str) -> Any:
    with tarfile.open(_download(package)) as archive:
        return json.load(archive.extractfile(f"package/{member}"))  # type: ignore[arg-type]


def _download(package: Package) -> Path:
    """Fetch a package's tarball once, from the mirror in `NPM_CONFIG_REGISTRY` if there is one."""
    import httpx
    from packageurl.contrib.purl2url import get_download_url

    path = writable_folder(cache_folder() / "downloads") / f"{_key(package.name)}-{package.version}.tgz"
    if not path.is_file():
        url = get_download_url(f"pkg:npm/{package.name.replace('@', '%40')}@{package.version}")
        if mirror := os.environ.get("NPM_CONFIG_REGISTRY"):
            url = mirror.rstrip("/") + urlsplit(url).path
        try:
            content = httpx.get(url, follow_redirects=True, timeout=60).raise_for_status().content
        except httpx.HTTPError as error:
            raise StudioError(f"cannot download {package.name}: {one_line(error)}") from None
        if not base64.b64encode(hashlib.sha512(content).digest()).decode().startswith(package.sha512):
            raise StudioError(f"the download of {package.name} {package.version} is not the published file")
        write_whole(path, content)
    return path
