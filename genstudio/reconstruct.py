"""Send a dataset through a tokenizer and back, to see what its codes keep."""

import posixpath
from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import Any

from genstudio.data.items import Item
from genstudio.data.scan import scan
from genstudio.errors import StudioError, one_line
from genstudio.files.disk import output_folder, replacing
from genstudio.files.pictures import read_picture
from genstudio.models.pixels import from_image
from genstudio.models.tokenizer import Tokenizer
from genstudio.progress import tracked
from genstudio.quality import psnr


def reconstruct(data: Path, tokenizer: Tokenizer, out: Path) -> dict[str, Any]:
    """Write `a/x.jpg` as `out/a/x.png` at its own size. Gives the count, the mean PSNR and what was skipped."""
    found = scan(data, out)
    targets = [out / name for name in _output_names(found.items)]
    if not output_folder(out, "reconstruct") and (taken := next((path for path in targets if path.exists()), None)):
        raise StudioError(f"{taken} exists and would be overwritten; choose a new folder")
    scores, skipped = [], dict(found.skipped)
    for item, target in zip(tracked(found.items, "Reconstructing"), targets, strict=True):
        try:
            with item.open() as file:
                before = read_picture(file, tokenizer.config.channels)
        except (StudioError, OSError) as error:
            skipped[item.source] = one_line(error)
            continue
        after = tokenizer.reconstruct(before)
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as scratch:
            after.save(scratch, "PNG", compress_level=3)
        scores.append(psnr(from_image(before)[None], from_image(after)[None]).item())
    if not scores:
        raise found.nothing_readable(skipped)
    listed = [{"source": source, "reason": reason} for source, reason in skipped.items()]
    return {"pictures": len(scores), "psnr": round(fmean(scores), 2), "skipped": listed}


def _output_names(items: list[Item]) -> list[str]:
    """Where `x.jpg` and `x.png` meet, the first becomes `x.jpg.png`. What an archive holds is numbered."""
    places: Counter[str] = Counter()
    names: dict[int, str] = {}
    taken: set[str] = set()
    for index in sorted(range(len(items)), key=lambda index: not items[index].source.endswith(".png")):
        item = items[index]
        if item.container is None:
            name = f"{posixpath.splitext(item.source)[0]}.png"
            name = f"{item.source}.png" if name.casefold() in taken else name
        else:
            name = f"{item.container}/{places[item.container]:07d}.png"
            places[item.container] += 1
        while name.casefold() in taken:
            name += ".png"
        taken.add(name.casefold())
        names[index] = name
    return [names[index] for index in range(len(items))]
