"""CSV and JSONL as people and spreadsheets write them."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from genstudio.errors import StudioError

HEADER_WITHIN = 30  # rows; titles and notes may stand above it
NO_SEPARATOR = "\x1f"

# A line number, with the row's values by column or else what is wrong with it.
Row = tuple[int, dict[str, Any] | str]


@lru_cache(maxsize=256)
def column_name(name: str) -> str:
    """Case, spaces and hyphens make no difference: `Top-K` is `top_k`."""
    return re.sub(r"[\s_-]+", "_", name.strip(" \t\u00a0\u200b\ufeff").lower())


def jsonl_rows(text: str) -> Iterator[Row]:
    """One object a line. A single JSON array of objects is read as well."""
    entries: Any = None
    if text.lstrip().startswith("["):
        entries = _parse(text)
    if isinstance(entries, list):
        numbered = enumerate(entries, 1)
    else:
        lines = enumerate(io.StringIO(text, newline=None), 1)
        numbered = ((number, _parse(line)) for number, line in lines if line.strip())  # type: ignore[assignment]
    for number, entry in numbered:
        is_object = isinstance(entry, dict)
        yield (
            number,
            {column_name(key): value for key, value in entry.items()} if is_object else "it is not a JSON object",
        )


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def find_header(text: str, wanted: Collection[str]) -> tuple[int, str] | None:
    """The index of the first line that names one of the `wanted` columns, and the separator that it uses."""
    for index, line in enumerate(islice(io.StringIO(text, newline=None), HEADER_WITHIN)):
        for separator in (NO_SEPARATOR, ",", ";", "\t", "|"):
            cells = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])
            if any(column_name(cell) in wanted for cell in cells):
                return index, separator
    return None


def csv_rows(text: str, wanted: Collection[str], source: object) -> Iterator[Row]:
    """The rows under the header that names one of the `wanted` columns."""
    if (found := find_header(text, wanted)) is None:
        raise StudioError(f"{source} has no header row with a column named {next(iter(wanted))}")
    skipped, separator = found
    lines = io.StringIO(text, newline=None).readlines()[skipped:]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        header = [column_name(cell) for cell in next(reader)]
        if twice := [name for name in header if name and header.count(name) > 1]:
            raise StudioError(f"{source} has two columns named {twice[0]}")
        last = reader.line_num
        for cells in reader:
            first, last = last + 1, reader.line_num
            cells = [cell.strip() for cell in cells]
            if not any(cells) or [column_name(cell) for cell in cells] == header:
                continue
            if last > first and sum(line.count('"') for line in lines[first - 1 : last]) % 2:
                raise StudioError(f"{source}, line {skipped + first}: a quote is opened and never closed")
            if any(cells[len(header) :]):
                yield skipped + first, f"it has more cells than the header; put text that holds {separator!r} in quotes"
            else:
                yield skipped + first, {name: cell for name, cell in zip(header, cells, strict=False) if name}
    except csv.Error as error:
        raise StudioError(f"{source}, line {skipped + reader.line_num}: {error}") from None
