"""The files of a run that others read while it goes on: its metrics and its previews."""

import json
from pathlib import Path
from typing import Any

RUN, METRICS, PREVIEWS = "run.json", "metrics.jsonl", "previews"


def read_rows(path: Path) -> list[dict[str, Any]]:
    """The whole lines of a JSONL file that may be absent, or cut off by a kill."""
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1] if line] if path.is_file() else []


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    return read_rows(folder / METRICS)


def latest_preview(folder: Path) -> Path | None:
    return max(folder.glob(f"{PREVIEWS}/[0-9]*.png"), key=lambda path: (len(path.name), path.name), default=None)
