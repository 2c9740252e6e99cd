"""A captioned practice set, rendered from openly licensed emoji art that is published on npm."""

import base64
import hashlib
import io
import json
import os
import random
import re
import tarfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from PIL import Image

from genstudio.data.motions import COLOURS, LAP, MOTIONS, animate, recoloured
from genstudio.errors import StudioError, one_line
from genstudio.files.disk import cache_folder, writable_folder, write_whole
from genstudio.files.saving import encode_frames
from genstudio.progress import tracked
from genstudio.settings import USUAL_FPS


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
CREDITS = "CREDITS.md"
RARE_TAG = 3  # a tag on at most this many things names them well enough to be a caption


def make_stickers(
    out: Path,
    size: int = 64,
    styles: Sequence[str] = (),
    groups: Sequence[str] = (),
    colours: int = 0,
    motions: int = 0,
) -> int:
    """Write `out/STYLE/THING.png` with a sidecar of captions for each, and return how many files.

    Each thing also comes in `colours` other colours, or else as clips with `motions` of the motions.
    """
    for name, count, most in (("colours", colours, len(COLOURS)), ("motions", motions, len(MOTIONS))):
        if not 0 <= count <= most:
            raise StudioError(f"--{name} must be from 0 to {most}, not {count}")
    if colours and motions:
        raise StudioError("--colours makes pictures and --motions makes clips; write them to two folders")
    styles, groups = _chosen("style", styles, STYLES), _chosen("group", groups, GROUPS)
    if not 16 <= size <= 1024:
        raise StudioError(f"size must be from 16 to 1024, not {size}")
    if any(writable_folder(out).iterdir()) and not (out / CREDITS).is_file():
        raise StudioError(f"{out} already holds other files; choose a new folder")
    numbers = {GROUPS[group] for group in groups}
    things = [thing for thing in read_member(NAMES, "en/data.json") if thing.get("group") in numbers]
    captions = write_captions(things, read_member(NAMES, "en/shortcodes/github.json"))
    art = {style: _drawings(read_member(STYLES[style], "icons.json")) for style in styles}
    present = [package for style, package in STYLES.items() if style in styles or (out / style).is_dir()]
    credits = "".join(f"- {package.credit}\n" for package in (*present, NAMES))
    write_whole(out / CREDITS, f"# Credits\n\nRendered from SVG, and given captions.\n\n{credits}".encode())
    jobs = [(style, name) for style in styles for name in captions if _key(name) in art[style]]
    written, rows = 0, []
    for style, name in tracked(jobs, "Rendering stickers"):
        path, svg = writable_folder(out / style) / re.sub(r"\W+", "-", name).strip("-"), art[style][_key(name)]
        if motions:
            rows += _write_clips(path, svg, name, size, motions)
            continue
        sticker = render(svg, size)
        _write_still(path, sticker, [*captions[name], f"{_with_article(name)}, {style} style"])
        for colour in (others := _other_colours(name, style, colours, captions)):
            coloured = f"{colour} {name}"
            lines = [coloured, _with_article(coloured), f"{_with_article(coloured)}, {style} style", colour]
            _write_still(path.with_name(f"{path.name}-in-{colour}"), recoloured(sticker, colour), lines)
        written += 1 + len(others)
    if motions:
        write_whole(out / "metadata.jsonl", "".join(json.dumps(row) + "\n" for row in rows).encode())
    return written + len(rows)


def _write_still(path: Path, sticker: Image.Image, captions: list[str]) -> None:
    sticker.save(path.with_suffix(".png"))
    path.with_suffix(".txt").write_text("\n".join(captions) + "\n", encoding="utf-8")


def _other_colours(name: str, style: str, count: int, names: dict[str, Any]) -> list[str]:
    """None for a thing whose name has a colour, and none that would make the name of another thing."""
    if {*COLOURS, "black", "white", "brown", "pink"} & set(name.split()):
        return []
    chosen = random.Random(f"{name} {style}").sample(list(COLOURS), count)
    return [colour for colour in chosen if f"{colour} {name}" not in names]


def motions_of(name: str, count: int) -> list[str]:
    """They are the same in every style, so the other pairs of this thing and a motion stay unseen."""
    chance = random.Random(name)
    return sorted(MOTIONS, key=lambda key: chance.expovariate(MOTIONS[key].weight))[:count]


def _write_clips(path: Path, svg: str, name: str, size: int, count: int) -> list[dict[str, Any]]:
    """Gives their rows of the metadata. A few go on for a second lap, to teach how a motion continues."""
    rows, at_side = [], cache(partial(render, svg))
    for key in motions_of(name, count):
        motion, file = MOTIONS[key], path.with_name(f"{path.name}-{key}.webp")
        laps = 2 if random.Random(f"{path.parent.name}/{file.name}").random() < 0.15 else 1
        clip = animate(at_side, motion, size, 1 + laps * LAP + (laps > 1))
        clip[-1, 0, 0] = 255, 255, 255, 255  # or a clip that stands still would be stored as one picture
        file.write_bytes(encode_frames(clip, "webp", USUAL_FPS))
        texts = [f"{_with_article(name)} {phrase}" for phrase in motion.phrases]
        rows.append({"file_name": f"{path.parent.name}/{file.name}", "text": texts, "motion": motion.phrases})
    return rows


def write_captions(things: list[dict[str, Any]], shortcodes: dict[str, Any]) -> dict[str, list[str]]:
    """Captions by thing: its name, and the other words for it that do not name something else."""
    names = {thing["label"].lower(): thing for thing in things}
    tag_counts = Counter(tag for thing in things for tag in thing.get("tags", []))
    captions = {}
    for name, thing in names.items():
        codes = shortcodes.get(thing["hexcode"], [])
        others = [code.replace("_", " ") for code in ([codes] if isinstance(codes, str) else codes)]
        if len(name.split()) == 2:  # "red apple" is an apple
            others.append(name.split()[-1])
        others += [tag for tag in thing.get("tags", []) if tag_counts[tag] <= RARE_TAG and tag not in name.split()]
        others = [other for other in dict.fromkeys(others) if other not in names and re.fullmatch("[a-z ]{3,}", other)]
        captions[name] = [name, _with_article(name), f"a sticker of {_with_article(name)}"]
        captions[name] += others[:3]
    return captions


def render(svg: str, size: int) -> Image.Image:
    import resvg_py

    png = resvg_py.svg_to_bytes(svg_string=svg, width=size, height=size, skip_system_fonts=True)
    return Image.open(io.BytesIO(png))


def _with_article(name: str) -> str:
    return name if re.search(r"[^sua]s$", name) else f"{'an' if re.match('[aeio]|u(?!ni|fo)', name) else 'a'} {name}"


def _key(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name)


def _chosen(what: str, wanted: Sequence[str], known: dict[str, Any]) -> list[str]:
    names = [name.strip().lower() for each in wanted for name in each.split(",")]
    for name in names:
        if name not in known:
            raise StudioError(f"there is no {what} {name!r}; the {what}s are {', '.join(known)}")
    return list(dict.fromkeys(names or known))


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
