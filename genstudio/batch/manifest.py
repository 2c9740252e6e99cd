"""An output folder and its `manifest.jsonl`. Several processes may add to one, and any of them may be killed."""

import hashlib
import itertools
import json
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import torch
from filelock import FileLock

from genstudio.errors import StudioError
from genstudio.files.disk import output_folder, write_whole
from genstudio.files.saving import Format
from genstudio.results import Result
from genstudio.settings import Request
from genstudio.studio import Studio

MANIFEST = "manifest.jsonl"
NAME_BYTES = 60


def request_key(studio: Studio, request: Request, *more: object) -> str:
    """Changes with anything that changes what a request gives."""
    seeds, reranker = studio.seeds(request), studio.judges.name
    facts: list[object] = [
        studio.hash_for(request.inputs),
        studio.precision,
        reranker,
        request.prompt,
        asdict(request.settings),
    ]
    facts += [
        request.kept,
        seeds.start,
        seeds.stop,
        request.varied,
        request.inputs.frames,
        studio.given(request.inputs),
    ]
    return hashlib.sha256(json.dumps([*facts, *more]).encode()).hexdigest()[:16]


def file_stem(text: str) -> str:
    """Letters and digits of any script, short enough for every file system."""
    words = "-".join(re.findall(r"\w+", text[:200].lower()))
    return words.encode()[:NAME_BYTES].decode(errors="ignore").strip("-") or "picture"


class Manifest:
    def __init__(self, folder: Path, clip_format: Format = "mp4") -> None:
        self.clip_format = clip_format
        output_folder(folder, "sample")
        self.folder, self.path = folder, folder / MANIFEST
        self._lock = FileLock(folder / ".manifest.lock")
        self._files: dict[tuple[str, int], str] = {}  # by request key and rank
        self._names: set[str] = set()
        self._read_to = 0
        with self._lock:
            self._catch_up()

    def settled_seed(self, fresh: int) -> int:
        """The random seed of this folder's prompt lists, so that a resumed run and other shards use the same."""
        path = self.folder / ".seed"
        with self._lock:
            if not path.is_file():
                write_whole(path, str(fresh).encode())
            return int(path.read_text())

    def lists(self, name: str) -> bool:
        """Whether `name` is a result that is still there."""
        return name in self._names and (self.folder / name).is_file()

    def finished(self, key: str, count: int) -> list[Path] | None:
        """A request's files, if they are all recorded and all there."""
        names = [self._files.get((key, rank)) for rank in range(1, count + 1)]
        paths = [self.folder / name for name in names if name and (self.folder / name).is_file()]
        return paths if len(paths) == count else None

    def add(self, key: str, results: Sequence[Result], name: str | None = None) -> list[Path]:
        """Save one request's results, best first. A picture is on disk before its row is."""
        kind: Format = self.clip_format if results[0].is_clip else "png"
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # large pictures take seconds each
            contents = list(pool.map(lambda result: result.encoded(kind), results))
        with self._lock:
            self._catch_up()
            paths, rows = [], []
            for rank, (result, content) in enumerate(zip(results, contents, strict=True), 1):
                if recorded := self._files.get((key, rank)):
                    path = self.folder / recorded
                    if not path.exists():
                        write_whole(path, content)
                else:
                    path = self._save(f"{file_stem(name or result.prompt)}-{key[:8]}-{rank}", kind, content)
                    identity = {} if name is None else {"id": name}
                    rows.append({"file": path.name, **identity, **result.record(), "rank": rank, "request": key})
                paths.append(path)
            with self.path.open("ab") as file:
                file.write("".join(json.dumps(row) + "\n" for row in rows).encode())
            self._catch_up()
        return paths

    def _save(self, stem: str, kind: Format, content: bytes) -> Path:
        """Never over another file. The same picture under its name is one whose row a kill cut off."""
        for attempt in itertools.count(1):
            path = self.folder / (f"{stem}.{kind}" if attempt == 1 else f"{stem}-{attempt}.{kind}")
            if not path.exists():
                write_whole(path, content)
            if path.read_bytes() == content:
                break
        return path

    def _catch_up(self) -> None:
        """Read the rows that others have added, and drop a last one that was cut off."""
        with self.path.open("a+b") as file:
            file.seek(self._read_to)
            for line in file:
                try:
                    row = json.loads(line) if line.strip() else {}
                    if row and Path(row["file"]).name == row["file"]:
                        self._files[row["request"], row["rank"]] = row["file"]
                        self._names.add(row["file"])
                except (ValueError, KeyError, TypeError):
                    if line.endswith(b"\n") or not b'{"file": '.startswith(line[:9]):
                        raise StudioError(
                            f"{self.path} holds a line that is not a result's; choose a new folder"
                        ) from None
                    file.truncate(self._read_to)
                    return
                self._read_to += len(line)
                if not line.endswith(b"\n"):
                    self._read_to += file.write(b"\n")
                    return
