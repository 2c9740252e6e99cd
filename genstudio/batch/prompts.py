"""Prompt lists: plain text, CSV or JSONL, from a file or standard input, with optional settings for each row."""

import io
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from genstudio.errors import StudioError
from genstudio.files.disk import decode_text
from genstudio.files.tables import Row, csv_rows, find_header, jsonl_rows
from genstudio.progress import say
from genstudio.settings import Request, Settings

MAX_BYTES = 2**28
PROMPT_COLUMNS = ("prompt", "prompts", "text", "caption")
ALIASES = {"n": "count", "negative_prompt": "negative", "topk": "top_k", "topp": "top_p", "guidance_scale": "guidance"}
SETTINGS = [field.name for field in fields(Settings)]
NUMBERS = {"count", "candidates", "seed", "frames", *SETTINGS} - {"negative"}


@dataclass(frozen=True)
class Entry:
    line: int
    id: str | None
    request: Request | str  # or what is wrong with the row


class PromptList:
    def __init__(self, source: str | Path) -> None:
        """`source` is a file, or "-" for standard input."""
        self.name = "standard input" if str(source) == "-" else str(source)
        if str(source) == "-":
            content = sys.stdin.buffer.read(MAX_BYTES + 1)
        else:
            with Path(source).open("rb") as file:
                content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise StudioError(f"{self.name} is over {MAX_BYTES // 2**20} MB; split it")
        if content.startswith(b"PK\x03\x04"):
            raise StudioError(f"{self.name} is a workbook or an archive; save it as CSV (UTF-8)")
        self.text, self.suffix = decode_text(content, self.name), Path(source).suffix.lower()
        columns: dict[str, None] = {}
        self.count = 0
        for _, row in self._rows():
            self.count += 1
            columns |= dict.fromkeys(row if isinstance(row, dict) else ())
        if not self.count:
            raise StudioError(f"{self.name} holds no prompt")
        self.prompt_column = next((name for name in PROMPT_COLUMNS if name in columns), "prompt")
        if unused := [
            name for name in columns if ALIASES.get(name, name) not in {*NUMBERS, "negative", "id", self.prompt_column}
        ]:
            say(f"These columns of {self.name} are no settings, and are not used: {', '.join(unused[:12])}")

    def entries(self, usual: Request) -> Iterator[Entry]:
        """`usual` supplies what a row leaves out."""
        for line, row in self._rows():
            if isinstance(row, str):
                yield Entry(line, None, row)
                continue
            given = {ALIASES.get(name, name): value for name, value in row.items() if value not in (None, "")}
            name = str(given["id"]).encode(errors="replace").decode() if "id" in given else None
            try:
                yield Entry(line, name, _request(given.get(self.prompt_column, ""), given, usual))
            except StudioError as error:
                yield Entry(line, name, str(error))

    def _rows(self) -> Iterator[Row]:
        unnamed = self.suffix == ""  # as standard input is
        if self.suffix in (".jsonl", ".ndjson", ".json") or (unnamed and re.match(r'\s*(\[\s*)?\{\s*"', self.text)):
            return jsonl_rows(self.text)
        if self.suffix in (".csv", ".tsv") or (unnamed and (find_header(self.text, ["prompt"]) or [None])[0] == 0):
            return csv_rows(self.text, PROMPT_COLUMNS, self.name)
        lines = enumerate(io.StringIO(self.text, newline=None), 1)
        return ((number, {"prompt": line}) for number, line in lines if line.strip())


def _request(prompt: Any, given: dict[str, Any], usual: Request) -> Request:
    values = {name: _number(name, value) if name in NUMBERS else value for name, value in given.items()}
    settings = replace(usual.settings, **{name: values[name] for name in SETTINGS if name in values})
    others = {name: values[name] for name in ("count", "candidates", "seed") if name in values}
    if others.get("seed") == -1:  # the run's own seed, which a resumed run can find again
        del others["seed"]
    inputs = replace(usual.inputs, frames=values.get("frames", usual.inputs.frames))
    return replace(usual, prompt=prompt, settings=settings, inputs=inputs, **others)


def _number(name: str, value: Any) -> Any:
    """A cell as a number. Half the world's spreadsheets write 3,5."""
    if not isinstance(value, str):
        return value
    whole = name in ("count", "candidates", "seed", "top_k", "frames")
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", value) and (whole or "," in value):
        raise StudioError(f"{name} {value!r} could be a thousand or a fraction; write it without a thousands separator")
    if whole and re.search(r"[.,]\d+e", value, re.IGNORECASE):
        raise StudioError(f"{name} {value!r} has lost digits to scientific notation; format the column as text")
    try:
        return int(value) if re.fullmatch(r"[+-]?\d+", value) else float(value.replace(",", "."))
    except ValueError:
        raise StudioError(f"{name} must be a number, not {value[:40]!r}") from None
