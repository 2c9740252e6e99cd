"""Captions listed in one file for many pictures: Hugging Face's metadata tables, and COCO's annotations.

A name in such a file is only ever matched against the pictures that the scan found. It is never opened.
"""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from genstudio.data.columns import caption_column, captions_in, is_box, is_text, questions_in, regions_in
from genstudio.data.items import Item, Scan
from genstudio.errors import StudioError, one_line
from genstudio.files.disk import read_text
from genstudio.files.tables import Row, column_name, csv_rows, jsonl_rows
from genstudio.models.detector import Region

FILE_COLUMNS = ("file_name", "filename", "file", "image", "video", "image_path", "video_path", "file_path", "path")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class Listed:
    """Gives captions to the loose pictures of a scan. A sidecar wins over any list."""

    def __init__(self, scan: Scan, sequences: Iterable[Item]) -> None:
        self.scan = scan
        self.folders: set[str] = set()  # those that a list speaks for; their names are then no classes
        self._by_name: dict[str, list[Item]] = defaultdict(list)
        self._by_path: dict[str, list[Item]] = defaultdict(list)
        for item in (*scan.items, *sequences):
            if item.container is None:
                self._by_name[_folded(posixpath.basename(item.source))].append(item)
                self._by_path[_folded(item.source)].append(item)

    def read_table(self, path: Path, source: str, asked: str | None, required: bool) -> None:
        """A table that is not `required` may be about something else, and is then passed over."""
        try:
            rows = list(_table_rows(path, source))
        except (StudioError, OSError, ValueError) as error:
            if required:
                self.scan.caption_problem = one_line(error)
            return
        whole = [row for _, row in rows if isinstance(row, dict)]
        columns = list(dict.fromkeys(column for row in whole for column in row))
        files = next((column for column in FILE_COLUMNS if column in columns), None)
        folder = posixpath.dirname(source)
        if files is None:
            if required and rows:
                self.scan.caption_problem = f"{source} has no column named file_name"
            return
        listed = [self._find(folder, row.get(files)) for row in whole]
        for item, cells in zip(listed, whole, strict=True):
            if item:
                item.questions, item.regions = item.questions + questions_in(cells), item.regions + regions_in(cells)
        if not required and not any(item and item.layout != "sidecars" for item in listed):
            return
        try:
            texts = [each for each in columns if each != files and any(is_text(row.get(each)) for row in whole)]
            text = caption_column(texts, asked, source)
        except StudioError as error:
            self.scan.caption_problem = str(error)
            return
        for line, row in rows:
            if isinstance(row, dict) and (item := self._find(folder, row.get(files))):
                self._give(item, captions_in(row.get(text or "")), "Hugging Face folder", speaks=text is not None)
            else:
                missing = row if isinstance(row, str) else f"there is no picture {row.get(files)!r}"
                self.scan.skipped[f"{source}, line {line}"] = missing

    def read_coco(self, path: Path, source: str) -> None:
        """JSON of any other shape is passed over."""
        try:
            coco = msgspec.json.decode(path.read_bytes().removeprefix(b"\xef\xbb\xbf"), type=_Coco)
        except msgspec.ValidationError:
            return
        except (ValueError, OSError, RecursionError) as error:
            self.scan.skipped[source] = f"it is not readable as JSON ({one_line(error)})"
            return
        captions: dict[str, list[str]] = defaultdict(list)
        regions: dict[str, list[Region]] = defaultdict(list)
        tags = {str(each.get("id")): str(each.get("name", "")) for each in coco.categories if isinstance(each, dict)}
        for annotation in coco.annotations:
            if is_box(annotation.bbox):
                region = Region(tuple(annotation.bbox), tags.get(str(annotation.category_id), ""))
                regions[str(annotation.image_id)].append(region)
            captions[str(annotation.image_id)] += captions_in(annotation.caption)
        for image in coco.images:
            if (texts := captions[str(image.id)]) or str(image.id) in regions:
                found = self._find_anywhere(source, image.file_name)
                if len(found) == 1:
                    found[0].regions += tuple(regions.get(str(image.id), ()))
                    if texts:
                        self._give(found[0], texts, "COCO", speaks=True)
                elif texts:
                    reason = (
                        f"it could be {' or '.join(item.source for item in found[:3])}"
                        if found
                        else "there is no such picture"
                    )
                    self.scan.skipped[f"{source}: {image.file_name}"] = reason

    def _give(self, item: Item, captions: Iterable[str], layout: str, speaks: bool) -> None:
        if speaks:
            self.folders.add(posixpath.dirname(item.source))
        if item.layout != "sidecars" and (captions := tuple(dict.fromkeys([*item.captions, *captions]))):
            item.captions, item.layout = captions, layout

    def _find(self, folder: str, name: object) -> Item | None:
        if not isinstance(name, str):
            return None
        name = name.strip().replace("\\", "/")
        root = f"{self.scan.root.absolute().as_posix()}/"
        wanted = posixpath.normpath(name.removeprefix(root) if name.startswith(root) else posixpath.join(folder, name))
        return min(self._by_path.get(_folded(wanted), ()), key=lambda item: item.source != wanted, default=None)

    def _find_anywhere(self, source: str, name: str) -> list[Item]:
        """COCO leaves the folder out. Of namesakes the nearest wins, then one whose folder is in the JSON's name."""
        name = "/" + _folded(posixpath.normpath(name.replace("\\", "/")))
        found = [
            item
            for item in self._by_name.get(posixpath.basename(name), ())
            if _folded(f"/{item.source}").endswith(name)
        ]

        def closeness(item: Item) -> tuple[int, int]:
            folders = item.source.split("/")[:-1]
            shared = len(posixpath.commonprefix([folders, source.split("/")]))
            return shared, sum(len(folder) for folder in folders if folder in posixpath.basename(source))

        best = max(map(closeness, found), default=None)
        return [item for item in found if closeness(item) == best]


def _table_rows(path: Path, source: str) -> Iterable[Row]:
    if path.suffix.lower() == ".parquet":
        import pyarrow.parquet as pq

        rows = pq.read_table(path).to_pylist()
        return ((line, {column_name(key): value for key, value in row.items()}) for line, row in enumerate(rows, 1))
    text = read_text(path)
    return jsonl_rows(text) if path.suffix.lower() == ".jsonl" else csv_rows(text, FILE_COLUMNS, source)


class _CocoImage(msgspec.Struct, gc=False):
    id: int | str
    file_name: str


class _CocoAnnotation(msgspec.Struct):
    image_id: int | str
    caption: str | None = None
    bbox: Any = None
    category_id: Any = None


class _Coco(msgspec.Struct):
    images: list[_CocoImage]
    annotations: list[_CocoAnnotation]
    categories: list[Any] = []
