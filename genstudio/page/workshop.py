"""What the tabs share: the loaded models, the output folder, and the one thread that computes."""

import asyncio
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from html import escape
from pathlib import Path
from typing import Any, TypeVar

from genstudio.batch.manifest import Manifest
from genstudio.errors import StudioError
from genstudio.studio import Studio

T = TypeVar("T")

# For events that only serve the page itself.
QUIET: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "private"}


class Workshop:
    def __init__(self, load: Callable[[str | Path | None], Studio], model: str | None, out: Path, served: Path) -> None:
        """`served` is the only folder from which the browser can fetch files."""
        self._load, self.served = load, served
        # torch keeps a pool of threads for each thread that calls it, and two pools would fight over the cores.
        self._worker = ThreadPoolExecutor(1)
        self.first = Path(model).name or model if model else "starter"
        self.studios = {self.first: self._worker.submit(load, model).result()}
        self.manifest = Manifest(out)

    def add(self, folder: Path) -> str:
        """Load a model that was trained here, and give its name."""
        name = f"{folder.name} (trained here)"
        self.studios[name] = self._load(folder)
        return name

    def studio(self, name: str) -> Studio:
        if name not in self.studios:
            raise StudioError("that model is no longer loaded; reload the page")
        return self.studios[name]

    async def compute(self, work: Callable[..., T], *arguments: Any) -> T:
        """People take turns by the call, so each call should be short."""
        return await asyncio.wrap_future(self._worker.submit(work, *arguments))

    def soon(self, work: Callable[[], object]) -> None:
        self._worker.submit(work)

    def offer(self, name: str) -> str | None:
        """Let the browser fetch one of the results, if `name` is one."""
        if not self.manifest.lists(name):
            return None
        if not (self.served / name).is_file():
            shutil.copyfile(self.manifest.folder / name, self.served / name)
        return str(self.served / name)


def message(*lines: str, problem: bool = False) -> str:
    """HTML in which the lines stay text."""
    shown = "<br>".join(escape(line[:1].upper() + line[1:] if problem else line) for line in lines)
    return f'<p class="message{" problem" * problem}" role="status">{shown}</p>'
