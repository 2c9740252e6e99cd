"""The one exception that is meant for users."""

from importlib.util import find_spec


class StudioError(Exception):
    """Something the user can put right. The message is one line, and names the cause."""


def require(extra: str, who_needs: str) -> None:
    """Each optional extra is named after the package that it brings."""
    if find_spec(extra) is None:
        raise StudioError(f"{who_needs} the `{extra}` extra; in a clone, run: pip install '.[{extra}]'")


def one_line(error: BaseException) -> str:
    """The gist of an exception, to show or to quote inside a `StudioError`."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
