"""Work through prompts into a folder, leaving out what an earlier run of the same thing finished."""

import json
import re
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from genstudio.batch.manifest import Manifest, request_key
from genstudio.batch.prompts import Entry, PromptList
from genstudio.errors import StudioError
from genstudio.files.disk import replacing
from genstudio.files.footage import first_frame
from genstudio.files.saving import Format
from genstudio.files.sheets import contact_sheet
from genstudio.progress import say, tracked
from genstudio.settings import Request
from genstudio.studio import Studio

SHEET_PICTURES = 96
MAX_SAID = 20  # notes and errors, each; the errors file has all of them


@dataclass(frozen=True)
class Shard:
    """Every `count`-th prompt. Shards may be numbered from 0 or from 1: the last is the same as the zeroth."""

    index: int = 1
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*([1-9]\d{0,8})\s*", text)
        if not match or int(match[1]) > int(match[2]):
            raise StudioError(f"--shard takes i/n, such as 1/4, with i at most n, not {text!r}")
        return cls(int(match[1]) or int(match[2]), int(match[2]))

    def holds(self, place: int) -> bool:
        return place % self.count == self.index - 1

    def name(self, stem: str, suffix: str) -> str:
        return f"{stem}{suffix}" if self.count == 1 else f"{stem}-{self.index}-of-{self.count}{suffix}"


@dataclass
class Outcome:
    drawn: int = 0  # prompts
    kept: int = 0  # prompts that were finished before
    failed: int = 0
    errors: Path | None = None
    shown: list[tuple[int, Path, str]] = field(default_factory=list)  # for the contact sheet: line, file and prompt


def sample_one(studio: Studio, request: Request, out: Path, clip_format: Format) -> list[Path]:
    key = request_key(studio, request, clip_format)
    for note in studio.notes(request):
        say(note)
    stream = studio.stream(request)
    next(stream)  # the inputs are read by now, so a bad one leaves no folder behind
    manifest = Manifest(out, clip_format)
    if paths := manifest.finished(key, studio.count(request)):
        return paths
    return manifest.add(key, (deque(stream, maxlen=1)[0].results or [])[0])


def sample_list(
    studio: Studio, prompts: PromptList, usual: Request, seeded: bool, manifest: Manifest, shard: Shard
) -> Outcome:
    """`usual` has the settings for rows without their own; `seeded` says whether the user chose its seed."""
    if not seeded:
        usual = replace(usual, seed=manifest.settled_seed(usual.seed or 0))
    return _ListRun(studio, manifest, shard).run(prompts, usual)


class _ListRun:
    def __init__(self, studio: Studio, manifest: Manifest, shard: Shard) -> None:
        self.studio, self.manifest, self.shard, self.outcome = studio, manifest, shard, Outcome()
        self.errors = manifest.folder / shard.name("errors", ".jsonl")
        self.waiting: deque[tuple[Entry, str]] = deque()
        self.noted = 0

    def run(self, prompts: PromptList, usual: Request) -> Outcome:
        self.errors.unlink(missing_ok=True)
        entries = tracked(prompts.entries(usual), "Drawing", prompts.count)
        for results in self.studio.generate_many(self._to_draw(entries)):
            entry, key = self.waiting.popleft()
            self._show(entry, self.manifest.add(key, results, entry.id))
            self.outcome.drawn += 1
        if shown := self.outcome.shown:
            sheet = contact_sheet([first_frame(path) for _, path, _ in shown], [prompt for *_, prompt in shown])
            with replacing(self.manifest.folder / self.shard.name("contact-sheet", ".jpg")) as scratch:
                sheet.save(scratch, "JPEG", quality=92)
        return self.outcome

    def _to_draw(self, entries: Iterator[Entry]) -> Iterator[Request]:
        seen: Counter[str] = Counter()
        for place, entry in enumerate(entries):
            try:
                if isinstance(entry.request, str):
                    raise StudioError(entry.request)
                first = request_key(self.studio, entry.request, self.manifest.clip_format, entry.id)
            except StudioError as error:
                if self.shard.holds(place):
                    self._fail(entry, str(error))
                continue
            seen[first] += 1  # a repeated row is a request of its own
            key = first if seen[first] == 1 else request_key(self.studio, entry.request, first, seen[first])
            if not self.shard.holds(place):
                continue
            if paths := self.manifest.finished(key, self.studio.count(entry.request)):
                self.outcome.kept += 1
                self._show(entry, paths)
                continue
            if self.noted < MAX_SAID and (notes := self.studio.notes(entry.request)):
                self.noted += 1
                say(f"line {entry.line}: {' '.join(notes)}" + (" (No more notes follow.)" * (self.noted == MAX_SAID)))
            self.waiting.append((entry, key))
            yield entry.request

    def _fail(self, entry: Entry, reason: str) -> None:
        self.outcome.failed, self.outcome.errors = self.outcome.failed + 1, self.errors
        if self.outcome.failed <= MAX_SAID:
            say(f"line {entry.line}: {reason}")
        with self.errors.open("a") as file:
            file.write(json.dumps({"line": entry.line, "id": entry.id, "error": reason}) + "\n")

    def _show(self, entry: Entry, paths: list[Path]) -> None:
        assert isinstance(entry.request, Request)
        shown = self.outcome.shown + [(entry.line, path, entry.request.prompt) for path in paths]
        self.outcome.shown = sorted(shown, key=lambda each: each[0])[:SHEET_PICTURES]
