"""Captions from a picture's surroundings: a file beside it, or else the name of its folder."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath

from genstudio.data.columns import USUAL, captions_in
from genstudio.data.items import Item, Scan, caption_lines
from genstudio.errors import StudioError, one_line
from genstudio.files.disk import decode_text

SIDECARS = (".txt", ".caption", ".json")
MAX_SIDECAR_BYTES = 2**20
NO_CLASS = re.compile(
    r"[\d\W_]+|dcim|\d{3}[a-z_]{5}|(train(ing)?|val(id(ation)?)?|test(ing)?|dev|eval|data(set)?|images?|imgs?|pictures?"
    r"|pics|photos?|videos?|clips?|frames?|raw|files|jpe?g|png|shard|part|batch|unlabell?ed)([\d\W_]|set|data|images?)*",
    re.IGNORECASE,
)


class Sidecars:
    """Looks for sidecars among the files of one folder, or the members of one archive."""

    def __init__(self, names: Iterable[str], read: Callable[[str], bytes], scan: Scan, prefix: str) -> None:
        """`prefix` turns a name into a source."""
        self.exact = {name for name in names if name.lower().endswith(SIDECARS)}
        self.folded = {name.casefold(): name for name in sorted(self.exact)}
        self.read, self.scan, self.prefix = read, scan, prefix
        self.used: set[str] = set()

    def caption(self, item: Item, stems: list[str]) -> None:
        for name in (stem + suffix for suffix in SIDECARS for stem in stems):
            found = name if name in self.exact else self.folded.get(name.casefold())
            if found is None:
                continue
            self.used.add(found)
            if item.captions:
                continue
            try:
                item.captions = self._captions(found)
            except (StudioError, OSError, ValueError, RecursionError) as error:
                self.scan.skipped[self.prefix + found] = one_line(error)
                item.layout = "unreadable caption"
            item.layout = "sidecars" if item.captions else item.layout

    def _captions(self, name: str) -> tuple[str, ...]:
        content = self.read(name)
        if len(content) > MAX_SIDECAR_BYTES:
            raise StudioError("it is over 1 MB, too long for captions")
        text = decode_text(content, "it")
        if not name.lower().endswith(".json"):
            return caption_lines(text)
        fields = json.loads(text)
        # Photo libraries write JSON of their own, whose "description" is usually empty.
        usual = [value for key, value in fields.items() if key.lower() in USUAL] if isinstance(fields, dict) else []
        return next(filter(None, map(captions_in, usual)), ())


def folder_class(folder: str, numbered: bool) -> tuple[str | None, int]:
    """The caption that a relative folder path stands for, if any, and how often kohya's `30_cat` asks to repeat it.

    Where folders are `numbered`, as `0_cat` and `1_dog` are, the number is no count.
    """
    for part in reversed(PurePosixPath(folder).parts):
        if not NO_CLASS.fullmatch(part):
            count = re.match(r"([1-9]\d{0,2})_", part)
            repeats = int(count[1]) if count and not numbered else 1
            name = " ".join(re.sub(r"^\d{1,3}[_.]", "", part).replace("_", " ").split())
            return (None if NO_CLASS.fullmatch(name) else name.encode(errors="replace").decode()), repeats
    return None, 1
