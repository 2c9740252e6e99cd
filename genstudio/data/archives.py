"""Files that hold many pictures: WebDataset tars and Parquet tables. Nothing is ever unpacked to disk."""

import io
import json
import posixpath
import tarfile
import threading
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any

from genstudio.data.columns import caption_column, captions_in
from genstudio.data.items import Item, Scan, is_clutter, stamp_of
from genstudio.data.sidecars import MAX_SIDECAR_BYTES, Sidecars
from genstudio.errors import StudioError, one_line
from genstudio.files.footage import SUFFIXES

MAX_MEMBER_BYTES = 2**30
PICTURE_COLUMNS = ("image", "jpg", "jpeg", "png", "webp", "img", "video", "mp4", "gif")


def tar_items(path: Path, source: str, scan: Scan) -> Iterator[Item]:
    members: dict[str, tuple[int, int]] = {}
    try:
        with tarfile.open(path, "r:") as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                if member.isfile() and not any(map(is_clutter, member.name.split("/"))):
                    members[member.name.removeprefix("./")] = member.offset_data, member.size
    except (tarfile.TarError, OSError) as error:
        scan.skipped[source] = f"it is damaged or cut short after {len(members)} members ({one_line(error)})"

    def read_sidecar(name: str) -> bytes:
        offset, size = members[name]
        return _read_range(path, offset, min(size, MAX_SIDECAR_BYTES + 1))

    sidecars, stamp = Sidecars(members, read_sidecar, scan, f"{source}/"), stamp_of(path)
    for name, (offset, size) in members.items():
        stem, suffix = posixpath.splitext(name)
        if suffix.lower() in SUFFIXES:
            item = Item(f"{source}/{name}", stamp, partial(_open_member, path, offset, size), container=source)
            folder, base = posixpath.split(name)
            sidecars.caption(item, [name, stem, posixpath.join(folder, base.partition(".")[0])])  # WebDataset's key
            item.layout = "WebDataset" if item.captions else item.layout
            yield item


def _read_range(path: Path, offset: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(size)


def _open_member(path: Path, offset: int, size: int) -> IO[bytes]:
    if size > MAX_MEMBER_BYTES:
        raise StudioError("it is over 1 GB")
    return io.BytesIO(_read_range(path, offset, size))


def parquet_items(path: Path, source: str, scan: Scan, asked: str | None) -> Iterator[Item]:
    """A table with no column of pictures, such as the one beside an img2dataset shard, gives nothing."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            schema = file.schema_arrow
            pictures = [field.name for field in schema if _holds_bytes(field.type)]
            picture = min(pictures, key=lambda name: name.lower() not in PICTURE_COLUMNS, default=None)
            if picture is None:
                return
            classes = _class_names(schema)
            texts = [field.name for field in schema if _holds_text(field.type)]
            try:
                text = caption_column([*texts, *classes], asked, source)
            except StudioError as error:
                scan.caption_problem, text = str(error), None
            cells: list[Any] = file.read([text])[text].to_pylist() if text else [None] * file.metadata.num_rows
            sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
    except (pa.ArrowException, OSError, ValueError) as error:
        scan.skipped[source] = f"it is damaged ({one_line(error)})"
        return
    stamp, places = stamp_of(path), ((group, row) for group, size in enumerate(sizes) for row in range(size))
    for number, (cell, (group, row)) in enumerate(zip(cells, places, strict=True)):
        captions = captions_in(classes[text].get(cell) if text in classes else cell)
        opener = partial(_open_cell, path, stamp, picture, group, row)
        yield Item(f"{source}/{number}", stamp, opener, captions, 1, "Parquet" if captions else "uncaptioned", source)


def _holds_bytes(kind: Any) -> bool:
    import pyarrow.types as types

    return types.is_binary(kind) or types.is_large_binary(kind) or (types.is_struct(kind) and "bytes" in kind.names)


def _holds_text(kind: Any) -> bool:
    import pyarrow.types as types

    kind = getattr(kind, "value_type", kind)  # of a list, or of a dictionary encoding
    return types.is_string(kind) or types.is_large_string(kind)


def _class_names(schema: Any) -> dict[str, dict[int, str]]:
    """Hugging Face stores a label as a number, and the names in the schema."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    return {
        column: {number: name.replace("_", " ") for number, name in enumerate(feature["names"])}
        for column, feature in features.items()
        if isinstance(feature, dict) and "names" in feature and column in schema.names
    }


_reading = threading.Lock()


@lru_cache(maxsize=2)
def _row_group(path: Path, stamp: str, column: str, group: int) -> Any:
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        return file.read_row_group(group, [column])[column]


def _open_cell(path: Path, stamp: str, column: str, group: int, row: int) -> IO[bytes]:
    import pyarrow as pa

    try:
        with _reading:
            cell = _row_group(path, stamp, column, group)[row].as_py()
    except pa.ArrowException as error:
        raise StudioError(f"its row group is damaged ({one_line(error)})") from None
    if not (content := cell["bytes"] if isinstance(cell, dict) else cell):
        raise StudioError("the row holds no picture, as after a failed download")
    return io.BytesIO(content)
