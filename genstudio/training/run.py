"""A run's folder: a model, plus what it takes to go on training it.

run.json                what is being trained, on what
metrics.jsonl           one row for each logged step
previews/000100.png
checkpoints/000100/     whole weights, each rank's optimizer state, and last of all state.json
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from genstudio.config import Config, flatten, parse
from genstudio.errors import StudioError
from genstudio.files import store
from genstudio.files.disk import OUTPUT_MARKER, PARTIAL, output_folder, write_whole
from genstudio.files.runs import METRICS, RUN, read_metrics
from genstudio.training.recipes import FREE_TO_CHANGE

LOCK, STATE = ".lock", "state.json"


class State(Config, frozen=True):
    step: int = 0
    seconds: float = 0.0
    engine: str = ""
    loss: float = 0.0


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Hold `folder` for one run. The system lets go of the lock however the process ends."""
    existed = folder.exists()
    if folder.is_dir() and not (folder / RUN).is_file():
        others = [path.name for path in folder.iterdir() if not _may_precede_a_run(path)]
        if others:
            raise StudioError(f"{folder} holds other files, such as {others[0]}, and no run; choose a new folder")
    output_folder(folder, "train")
    lock = filelock.FileLock(folder / LOCK, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise StudioError(f"another run is using {folder}") from None
    try:
        yield
    finally:
        if not existed and all(
            path.name in (LOCK, OUTPUT_MARKER) for path in folder.iterdir()
        ):  # it failed before it began
            shutil.rmtree(folder, ignore_errors=True)
        lock.release()


def _may_precede_a_run(path: Path) -> bool:
    """A generator's tokenizer, scorer and critic can be trained in its folder first."""
    if path.name in ("tokenizer", "scorer", "critic") and path.is_dir():
        return all(map(_may_precede_a_run, path.iterdir())) or any(
            (path / name).is_file() for name in (RUN, store.CONFIG)
        )
    return path.name in (LOCK, OUTPUT_MARKER, ".DS_Store") or path.name.endswith(PARTIAL)


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def description(self) -> dict[str, Any] | None:
        """What `begin` recorded, if the run has anything to resume from."""
        begun = self.latest() or (self.folder / store.CONFIG).exists()
        return store.read_json(self.folder / RUN) if begun and (self.folder / RUN).is_file() else None

    def check_resumable(self, description: dict[str, Any]) -> None:
        if (before := self.description()) is not None:
            self._check_same(before, json.loads(json.dumps(description)))
            if not self.latest():
                raise StudioError(f"{self.folder} has a model but no checkpoint; train into a new folder, with --init")

    def begin(self, description: dict[str, Any]) -> None:
        """Record what is being trained, or refuse if the folder holds something else. Forget steps that were lost."""
        self.check_resumable(description)
        store.write_json(self.folder / RUN, {"format": store.FORMAT, **description})
        rows = [row for row in read_metrics(self.folder) if row["step"] <= self.state().step]
        write_whole(self.folder / METRICS, "".join(json.dumps(row) + "\n" for row in rows).encode())

    def _check_same(self, before: dict[str, Any], now: dict[str, Any]) -> None:
        if before["kind"] != now["kind"]:
            raise StudioError(f"{self.folder} holds the run of a {before['kind']}, not a {now['kind']}")
        old, new = ({**flatten(each["recipe"]), **each["depends_on"]} for each in (before, now))
        changes = [
            f"{key} was {json.dumps(old[key])} and is now {json.dumps(value)}"
            for key, value in new.items()
            if key not in FREE_TO_CHANGE and old.get(key, value) != value
        ]
        was, found = before["data"], now["data"]
        if was["count"] != found["count"]:
            changes.append(f"the data had {was['count']:,} pictures and now has {found['count']:,}")
        elif not any(change.startswith("data.") for change in changes):
            changes += [
                f"the data's {what} have changed" for what in ("pictures", "captions") if was[what] != found[what]
            ]
        if changes:
            way_out = f"undo that, or train into a new folder with --init {self.folder}"
            raise StudioError(f"cannot resume {self.folder}: {'; '.join(changes[:6])}; {way_out}")

    def checkpoint(self, step: int) -> Path:
        return self.folder / "checkpoints" / f"{step:06d}"

    def latest(self) -> Path | None:
        """The newest checkpoint that was written to its end."""
        complete = (path.parent for path in self.folder.glob(f"checkpoints/*/{STATE}") if path.parent.name.isdecimal())
        return max(complete, key=lambda path: int(path.name), default=None)

    def state(self) -> State:
        latest = self.latest()
        return parse(State, store.read_json(latest / STATE), latest / STATE) if latest else State()

    def commit(self, state: State) -> None:
        """Make the checkpoint of `state.step` the one to resume from, and drop the others."""
        store.write_json(self.checkpoint(state.step) / STATE, state.as_dict())
        self.drop_spare_checkpoints()

    def drop_spare_checkpoints(self) -> None:
        for path in set(self.folder.glob("checkpoints/[0-9]*")) - {self.latest()}:
            shutil.rmtree(path)

    def log(self, row: dict[str, float]) -> None:
        with (self.folder / METRICS).open("a") as file:
            file.write(json.dumps(row) + "\n")
