"""Find the pictures and clips of a dataset and their captions, whatever its layout."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from genstudio.data.archives import parquet_items, tar_items
from genstudio.data.items import Item, Scan, is_clutter, stamp_of
from genstudio.data.metadata import Listed
from genstudio.data.pairs import pair_sketches
from genstudio.data.sequences import find_sequences, follows_on, replaced
from genstudio.data.sidecars import MAX_SIDECAR_BYTES, Sidecars, folder_class
from genstudio.errors import StudioError
from genstudio.files.disk import OUTPUT_MARKER
from genstudio.files.footage import SUFFIXES, open_file

UNREAD = {
    **dict.fromkeys((".flv", ".mpeg", ".mpg", ".mts", ".ogv", ".wmv"), "convert it to MP4 first"),
    **dict.fromkeys((".zip", ".gz", ".tgz", ".7z", ".rar", ".xz", ".zst"), "it is compressed; unpack it first"),
    **dict.fromkeys(
        (".svg", ".psd", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw"), "convert it to PNG or JPEG first"
    ),
    ".xlsx": "it is a workbook; save it as CSV (UTF-8)",
}
TABLES = (".csv", ".tsv", ".jsonl")


def scan(data: Path, exclude: Path | None = None, caption_column: str | None = None) -> Scan:
    """`data` is a folder, or a single picture, clip, tar or Parquet file. Nothing is decoded."""
    if not data.exists():
        raise StudioError(f"there is no data at {data}")
    if exclude is not None and exclude.resolve() == data.resolve():
        raise StudioError(f"{exclude} is the data itself; choose another folder for the output")
    found, lists = Scan(data), []
    if data.is_dir():
        for folder, prefix, names in _walk(found, exclude):
            lists += _read_folder(found, folder, prefix, names, names, caption_column)
    else:
        _read_folder(found, data.parent, "", [data.name], [path.name for path in data.parent.iterdir()], caption_column)
    sequences = find_sequences(found.items)
    _caption_sequences(found, sequences)
    listed = Listed(found, sequences.values()) if lists else None
    for path, source in lists:
        assert listed
        if path.suffix.lower() == ".json":
            listed.read_coco(path, source)
        else:
            listed.read_table(path, source, caption_column, required=path.stem.lower() == "metadata")
    uncaptioned = [each for each in sequences.values() if not any(frame.captions for frame in each.frames)]
    found.items = replaced(found.items, [each for each in uncaptioned if each.captions])
    found.sequences = [each for each in uncaptioned if not each.captions]
    pair_sketches(found)
    _caption_by_folder(found, listed.folders if listed else set())
    return found


def _caption_sequences(found: Scan, sequences: dict[str, Item]) -> None:
    """From `x.txt` beside the folder `x`, or `caption.txt` in it. But `train.txt` beside `train` may be a list."""
    beside: dict[str, Sidecars] = {}
    for source, sequence in sequences.items():
        for folder, stem in (posixpath.split(source), (source, "caption")):
            if folder not in beside:
                names = [path.name for path in (found.root / folder).iterdir() if path.suffix.lower() != ".json"]
                read = partial(_read_sidecar, found.root / folder)
                beside[folder] = Sidecars(names, read, found, folder and f"{folder}/")
            beside[folder].caption(sequence, [stem])
        if sequence.captions and not follows_on(sequence):
            sequence.captions, sequence.layout = (), "uncaptioned"


def _walk(found: Scan, exclude: Path | None) -> Iterator[tuple[Path, str, list[str]]]:
    """Each folder once, links included, with the prefix of its sources and its files' names."""
    seen = {exclude.resolve()} if exclude else set()

    def failed(error: OSError) -> None:
        found.skipped[os.path.relpath(error.filename, found.root)] = str(error.strerror)

    for top, folders, names in os.walk(found.root, onerror=failed, followlinks=True):
        folder = Path(top)
        prefix = "" if folder == found.root else f"{folder.relative_to(found.root).as_posix()}/"
        is_output = bool(prefix) and OUTPUT_MARKER in names
        if folder.resolve() in seen or is_output:
            if folder.resolve() not in seen:
                found.skipped[prefix] = f"it is an output folder; delete its {OUTPUT_MARKER} to use it as data"
            folders.clear()
            continue
        seen.add(folder.resolve())
        folders[:] = sorted(name for name in folders if not is_clutter(name))
        yield folder, prefix, sorted(name for name in names if not is_clutter(name))


def _read_folder(
    found: Scan, folder: Path, prefix: str, names: list[str], beside: list[str], column: str | None
) -> list[tuple[Path, str]]:
    """Add the items in `names`, and give the files among them that may list captions."""
    sidecars, lists, base = Sidecars(beside, partial(_read_sidecar, folder), found, prefix), [], f"{folder}{os.sep}"
    for name in names:
        (stem, suffix), source = posixpath.splitext(name), prefix + name
        suffix = suffix.lower()
        if suffix in SUFFIXES:
            try:
                item = Item(source, stamp_of(base + name), partial(open_file, base + name))
            except OSError as error:
                found.skipped[source] = str(error.strerror)
                continue
            sidecars.caption(item, [name, stem])
            found.items.append(item)
        elif suffix in (*TABLES, ".json") or name.lower() == "metadata.parquet":
            lists.append(name)
        elif suffix == ".tar":
            found.items += tar_items(folder / name, source, found)
        elif suffix == ".parquet":
            found.items += parquet_items(folder / name, source, found, column)
        elif suffix in UNREAD:
            found.skipped[source] = UNREAD[suffix]
    return [(folder / name, prefix + name) for name in lists if name not in sidecars.used]


def _read_sidecar(folder: Path, name: str) -> bytes:
    with (folder / name).open("rb") as file:
        return file.read(min(os.fstat(file.fileno()).st_size, MAX_SIDECAR_BYTES + 1))


def _caption_by_folder(found: Scan, listed: set[str]) -> None:
    by_folder = defaultdict(list)
    for item in found.items:
        inside = item.source.removeprefix(f"{item.container}/") if item.container else item.source
        by_folder[posixpath.dirname(inside)].append(item)
    numbered = any(re.search(r"(^|/)0\d{0,2}_", folder) for folder in by_folder)
    for folder, items in by_folder.items():
        name, repeats = folder_class(folder, numbered)
        for item in items:
            item.repeats = repeats
            if name and item.layout == "uncaptioned" and folder not in listed:
                item.captions, item.layout = (name,), "class folders"
    for sequence in found.sequences:  # in `walking/take1/`, the class is the folder around the frames' own
        name, sequence.repeats = folder_class(posixpath.dirname(sequence.source), numbered)
        sequence.captions = (name,) if name else sequence.frames[0].captions
        sequence.layout = "class folders" if sequence.captions else sequence.layout
