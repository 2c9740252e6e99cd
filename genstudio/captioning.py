"""`genstudio caption` and `ask`, with a critic or with an image-to-text model from the hub."""

import json
import os
import posixpath
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from genstudio.critic import Critic, Said
from genstudio.data.items import Item
from genstudio.data.scan import scan
from genstudio.editing.sources import opened
from genstudio.errors import StudioError, one_line
from genstudio.files import store
from genstudio.hardware import pick_device
from genstudio.models.captioner import PublishedCaptioner
from genstudio.models.eyes import View
from genstudio.progress import say, tracked
from genstudio.settings import checked_text

RECORD = "model-labelled.jsonl"
AT_ONCE, PUBLISHED_AT_ONCE = 128, 4
UNSURE = "it shows nothing that this critic is sure of"
FOR_PHOTOGRAPHS = "for photographs, name an image-to-text model, as in --model HuggingFaceTB/SmolVLM-256M-Instruct"


def _load(model: str | Path | None, device: str | None) -> Critic | PublishedCaptioner:
    folder, place = store.find_part(model, "critic"), pick_device(device)
    return Critic(folder, place) if store.kind_of(folder) else PublishedCaptioner(folder, str(model), place)


def ask(source: Any, question: str, model: str | Path | None = None, *, device: str | None = None) -> str:
    if not (question := checked_text("question", question)):
        raise StudioError("the question is empty; ask one such as 'what colour is the cat?'")
    with opened(source, "picture"):  # a bad file is refused before any download
        pass
    if isinstance(writer := _load(model, device), PublishedCaptioner):
        with opened(source, "picture") as footage:
            image = next(footage.frames(1))
        return writer.write([image], question)[0]
    answer = writer.ask(source, question)
    for note in writer.notes(question) + [f"The critic is unsure; {FOR_PHOTOGRAPHS}."] * (not answer.sure):
        say(note)
    return answer.text


def caption(data: str | Path, model: str | Path | None = None, *, device: str | None = None) -> dict[str, Any]:
    """Write `x.txt` beside each `x.jpg` that has no caption but its folder's name, and give a summary.

    No file is overwritten, and each is listed in `model-labelled.jsonl` before it is written.
    """
    found = scan(data := Path(data).expanduser())
    if found.caption_problem:  # the table's captions would be hidden behind the new sidecars
        raise StudioError(found.caption_problem)
    if not found.items:
        raise found.nothing_readable(found.skipped)
    root, skipped = data if data.is_dir() else data.parent, dict(found.skipped)
    stems = Counter(posixpath.splitext(item.source)[0].casefold() for item in found.items)
    bare, targets = [item for item in found.items if not item.captions or item.layout == "class folders"], {}
    for item in bare:
        stem = posixpath.splitext(item.source)[0]
        name = f"{stem if stems[stem.casefold()] == 1 else item.source}.txt"  # x.txt would serve x.jpg and x.png alike
        if item.container:
            skipped[item.container] = "its pictures can have no sidecars; write them out with `data inspect --export`"
        elif item.layout == "unreadable caption" or os.path.lexists(root / name):
            skipped[item.source] = "it has a sidecar with no caption to read, which is left as it is"
        else:
            targets[item.source] = name
    written = {}
    if targets:
        writer = _load(model, device)
        for item, said in _captions(writer, [item for item in bare if item.source in targets], skipped):
            if not (said.sure and said.text):
                skipped[item.source] = UNSURE
                continue
            row = {"sidecar": targets[item.source], "label": "model-labelled", "model": writer.name, "wrote": said.text}
            with (root / RECORD).open("a") as record:
                record.write(json.dumps(row) + "\n")
            with (root / targets[item.source]).open("x", encoding="utf-8") as sidecar:
                sidecar.write(said.text + "\n")
            written[item.source] = said.text
    listed = [{"source": source, "reason": reason} for source, reason in skipped.items()]
    return {"written": written, "had_captions": len(found.items) - len(bare), "skipped": listed}


def _captions(
    writer: Critic | PublishedCaptioner, items: list[Item], skipped: dict[str, str]
) -> Iterator[tuple[Item, Said]]:
    """A file that cannot be read goes into `skipped`."""
    size = AT_ONCE if isinstance(writer, Critic) else PUBLISHED_AT_ONCE
    for start in tracked(range(0, len(items), size), "Captioning"):
        alike: dict[int, list[tuple[Item, Any]]] = {}  # by their frames
        for item in items[start : start + size]:
            try:
                with item.footage() as footage:
                    seen = (
                        writer.look_at(footage, item.regions)
                        if isinstance(writer, Critic)
                        else next(footage.frames(1, at_least=512))
                    )
            except (StudioError, OSError) as error:
                skipped[item.source] = one_line(error)
                continue
            alike.setdefault(seen.cells.shape[1] if isinstance(seen, View) else 1, []).append((item, seen))
        for group in alike.values():
            some, sights = zip(*group, strict=True)
            if isinstance(writer, Critic):
                yield from zip(some, writer.write(View(*map(torch.cat, zip(*sights, strict=True)))), strict=True)
            else:
                yield from zip(some, (Said(text, True) for text in writer.write(list(sights))), strict=True)
