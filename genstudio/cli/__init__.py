"""The command line. It holds no logic, and imports what is heavy only once a command needs it."""

import atexit
import gc
import os
import re
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version

from cyclopts import App, CycloptsError, Parameter

from genstudio.cli import drawing, exchanging, inspecting, learning
from genstudio.errors import StudioError, one_line
from genstudio.progress import printable, say

app = App(
    name="genstudio",
    help="Turn text into pictures and clips through discrete tokens, and train the models that do it.",
    version=lambda: version("genstudio"),
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)
app.command(drawing.ui, sort_key=1)
app.command(drawing.sample, sort_key=2)
app.command(learning.train, sort_key=3)
app.command(learning.evaluate, sort_key=4)
app.command(learning.reconstruct, sort_key=5)
app.command(drawing.masks, sort_key=6)
data = App(name="data", help="Make and check datasets.", sort_key=7)
data.command(learning.inspect)
data.command(learning.stickers)
data.command(learning.synonyms)
app.command(data)
app.command(exchanging.import_tokenizer, name="import", sort_key=8)
app.command(exchanging.share, sort_key=9)
app.command(inspecting.caption, sort_key=10)
app.command(inspecting.ask, sort_key=11)
app.command(inspecting.search, sort_key=12)


def run(arguments: Sequence[str]) -> int:
    """Run a command and give its exit status. What a user can put right is one line on standard error."""
    try:
        # The deepspeed launcher adds this argument. The same number is in the environment.
        app(
            [each for each in arguments if not each.startswith("--local_rank=")], exit_on_error=False, print_error=False
        )
    except CycloptsError as error:
        return _fail(" ".join(str(error).split()), 2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (StudioError, OSError) as error:
        return _fail(one_line(error))
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, RuntimeError) and not re.search("out of memory|can't allocate memory", str(error)):
            raise
        return _fail("out of memory; use a smaller model, size or batch, or set train.accumulate")
    except KeyboardInterrupt as stop:
        say(str(stop) or "Stopped.")
        return 130
    return 0


def _fail(reason: str, status: int = 1) -> int:
    print(f"genstudio: {printable(reason)}", file=sys.stderr)
    return status


def main() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    warnings.filterwarnings("ignore", module=r"PIL\..*")  # about odd files, which are read or reported anyway
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    atexit.register(gc.freeze)  # or Python spends half a second taking torch's modules apart
    sys.exit(run(sys.argv[1:]))
