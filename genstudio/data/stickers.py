"""A captioned practice set, rendered from emoji art."""

import json
import random
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from PIL import Image

from genstudio.data.emoji import GROUPS, NAMES, STYLES, Emoji, read_emoji, render, with_article
from genstudio.data.motions import COLOURS, LAP, MOTIONS, animate, recoloured
from genstudio.data.painting import BACKGROUNDS
from genstudio.data.scenes import write_scenes
from genstudio.errors import StudioError
from genstudio.files.disk import writable_folder, write_whole
from genstudio.files.saving import encode_frames
from genstudio.progress import tracked
from genstudio.settings import USUAL_FPS

MAX_SCENES = 10**6
CREDITS = "CREDITS.md"
RARE_TAG = 3  # a tag on at most this many things names them well enough to be a caption


def make_stickers(
    out: Path,
    size: int = 64,
    styles: Sequence[str] = (),
    groups: Sequence[str] = (),
    colours: int = 0,
    motions: int = 0,
    scenes: int = 0,
) -> int:
    """Write `out/STYLE/THING.png` with a sidecar of captions for each, and return how many files.

    Each thing also comes in `colours` other colours, or else as clips with `motions` of the motions. Or
    there are so many composed `scenes` in place of all that.
    """
    counts = {"colours": (colours, len(COLOURS)), "motions": (motions, len(MOTIONS)), "scenes": (scenes, MAX_SCENES)}
    for name, (count, most) in counts.items():
        if not 0 <= count <= most:
            raise StudioError(f"--{name} must be from 0 to {most}, not {count}")
    if bool(colours) + bool(motions) + bool(scenes) > 1:
        raise StudioError("--colours, --motions and --scenes each make a set of their own; write them to other folders")
    styles, groups = _chosen("style", styles, STYLES), _chosen("group", groups, GROUPS)
    if not 16 <= size <= 1024:
        raise StudioError(f"size must be from 16 to 1024, not {size}")
    if any(writable_folder(out).iterdir()) and not (out / CREDITS).is_file():
        raise StudioError(f"{out} already holds other files; choose a new folder")
    emoji = read_emoji(styles, groups)
    present = [package for style, package in STYLES.items() if style in styles or (out / style).is_dir()]
    credits = "".join(f"- {package.credit}\n" for package in (*present, NAMES))
    write_whole(out / CREDITS, f"# Credits\n\nRendered from SVG, and given captions.\n\n{credits}".encode())
    if scenes:
        return write_scenes(out, emoji, size, scenes)
    jobs = [(style, each.name, each.art[style]) for style in styles for each in emoji if style in each.art]
    captions, written, rows = write_captions(emoji), 0, []
    for style, name, svg in tracked(jobs, "Rendering stickers"):
        path = writable_folder(out / style) / re.sub(r"\W+", "-", name).strip("-")
        if motions:
            rows += _write_clips(path, svg, name, size, motions)
            continue
        sticker = render(svg, size)
        _write_still(path, sticker, [*captions[name], f"{with_article(name)}, {style} style"])
        for colour in (others := _other_colours(name, style, colours, captions)):
            coloured = f"{colour} {name}"
            lines = [coloured, with_article(coloured), f"{with_article(coloured)}, {style} style", colour]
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
        chance = random.Random(f"{path.parent.name}/{file.name}")
        laps = 2 if chance.random() < 0.15 else 1
        behind = (*chance.choice(list(BACKGROUNDS.values())), 255) if chance.random() < 0.35 else (0, 0, 0, 0)
        clip = animate(at_side, motion, size, 1 + laps * LAP + (laps > 1), behind)
        clip[-1, 0, 0, 3] ^= 1  # or a clip that stands still would be stored as one picture
        file.write_bytes(encode_frames(clip, "webp", USUAL_FPS))
        texts = [f"{with_article(name)} {phrase}" for phrase in motion.phrases]
        rows.append({"file_name": f"{path.parent.name}/{file.name}", "text": texts, "motion": motion.phrases})
    return rows


def write_captions(emoji: list[Emoji]) -> dict[str, list[str]]:
    """Captions by thing: its name, and the other words for it that do not name something else."""
    names = {each.name: each for each in emoji}
    tag_counts = Counter(tag for each in emoji for tag in each.tags)
    captions = {}
    for name, thing in names.items():
        others = list(thing.shortcodes)
        if len(name.split()) == 2:  # "red apple" is an apple
            others.append(name.split()[-1])
        others += [tag for tag in thing.tags if tag_counts[tag] <= RARE_TAG and tag not in name.split()]
        others = [other for other in dict.fromkeys(others) if other not in names and re.fullmatch("[a-z ]{3,}", other)]
        captions[name] = [name, with_article(name), f"a sticker of {with_article(name)}"]
        captions[name] += others[:3]
    return captions


def _chosen(what: str, wanted: Sequence[str], known: dict[str, Any]) -> list[str]:
    names = [name.strip().lower() for each in wanted for name in each.split(",")]
    for name in names:
        if name not in known:
            raise StudioError(f"there is no {what} {name!r}; the {what}s are {', '.join(known)}")
    return list(dict.fromkeys(names or known))
