"""Notes and progress bars, on standard error so that standard output stays for results."""

import os
import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

T = TypeVar("T")


def _speaks() -> bool:
    """Among the ranks of one run, only the first does."""
    return os.environ.get("RANK", "0") == "0"


def printable(text: str) -> str:
    """File names and prompts can hold control characters, which must not reach a terminal."""
    return "".join(char if char.isprintable() else "?" for char in text)


def say(text: str) -> None:
    if _speaks():
        print(printable(text), file=sys.stderr, flush=True)


def progress_bar(time_left: bool = True) -> Progress:
    """A bar that is drawn in a terminal only, and leaves no trace."""
    console = Console(stderr=True, force_jupyter=False)
    columns = [TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()]
    return Progress(
        *columns,
        *([TimeRemainingColumn()] if time_left else []),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
        disable=not (console.is_terminal and _speaks()),
    )


def tracked(things: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    with progress_bar() as bar:
        yield from bar.track(things, total=total, description=description)
