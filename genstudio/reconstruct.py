"""Send a dataset through a tokenizer and back, to see what its codes keep."""

import posixpath
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from genstudio.data.items import Item
from genstudio.data.prepare import header_of
from genstudio.data.scan import scan
from genstudio.errors import StudioError, one_line
from genstudio.files.disk import output_folder, replacing
from genstudio.files.footage import Footage
from genstudio.files.saving import encode_frames, write_mp4
from genstudio.models.pixels import from_image
from genstudio.models.tokenizer import Tokenizer
from genstudio.progress import tracked
from genstudio.quality import psnr
from genstudio.settings import USUAL_FPS

GROUP = 5  # frames of codes


def reconstruct(data: Path, tokenizer: Tokenizer, out: Path) -> dict[str, Any]:
    """Write `a/x.jpg` as `out/a/x.png` at its own size, and a clip as MP4. Gives a summary."""
    found = scan(data, out)
    clips = [bool((header := header_of(item)) and header.is_clip) for item in found.items]
    targets = [out / name for name in _output_names(found.items, [".mp4" if clip else ".png" for clip in clips])]
    if not output_folder(out, "reconstruct") and (taken := next((path for path in targets if path.exists()), None)):
        raise StudioError(f"{taken} exists and would be overwritten; choose a new folder")
    scores, skipped, counts = [], dict(found.skipped), Counter[bool]()
    for item, target in zip(tracked(found.items, "Reconstructing"), targets, strict=True):
        with ExitStack() as stack:
            try:
                footage = stack.enter_context(item.footage())
            except (StudioError, OSError) as error:
                skipped[item.source] = one_line(error)
                continue
            try:
                scores.append(_send(footage, tokenizer, target))
                counts[footage.is_clip] += 1
            except StudioError as error:
                skipped[item.source] = str(error)
    if not scores:
        raise found.nothing_readable(skipped)
    listed = [{"source": source, "reason": reason} for source, reason in skipped.items()]
    return {"pictures": counts[False], "clips": counts[True], "psnr": round(fmean(scores), 2), "skipped": listed}


def _send(footage: Footage, tokenizer: Tokenizer, target: Path) -> float:
    """Gives the mean PSNR of the frames. A clip goes a few frames at a time, each group as a clip of its own."""
    fps, scores = footage.rate or USUAL_FPS, list[float]()
    images = footage.frames(fps, tokenizer.config.channels)

    def rebuilt() -> Iterator[np.ndarray]:
        while some := [from_image(image) for image in islice(images, tokenizer.pixel_frames(GROUP))]:
            after = tokenizer.reconstruct_clip(before := torch.cat(some))
            scores.extend(psnr(before, after).tolist())
            yield from after.numpy()

    frames = rebuilt()
    first = next(frames)
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(target) as scratch:
        if footage.is_clip:
            write_mp4(scratch, chain([first], frames), fps)
        else:
            scratch.write_bytes(encode_frames(first[None], "png", fps))
    return fmean(scores)


def _output_names(items: list[Item], suffixes: list[str]) -> list[str]:
    """Where `x.jpg` and `x.png` meet, the first becomes `x.jpg.png`. What an archive holds is numbered."""
    places: Counter[str] = Counter()
    names: dict[int, str] = {}
    taken: set[str] = set()
    for index in sorted(range(len(items)), key=lambda index: not items[index].source.endswith(suffixes[index])):
        item, suffix = items[index], suffixes[index]
        if item.container is None:
            name = f"{posixpath.splitext(item.source)[0]}{suffix}"
            name = f"{item.source}{suffix}" if name.casefold() in taken else name
        else:
            name = f"{item.container}/{places[item.container]:07d}{suffix}"
            places[item.container] += 1
        while name.casefold() in taken:
            name += suffix
        taken.add(name.casefold())
        names[index] = name
    return [names[index] for index in range(len(items))]
