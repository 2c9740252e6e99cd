"""Text to pictures and clips through discrete tokens.

Axes, throughout: B batch, T frames, H and W pixels, C channels, h and w rows and columns of codes, P code parts,
K codes in a codebook, d a code vector's width, N slots, Q slots in a step, L text positions, S stream, D width.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from genstudio.errors import StudioError
from genstudio.settings import Inputs, Request, Settings

if TYPE_CHECKING:
    from genstudio.captioning import caption
    from genstudio.critic import Critic
    from genstudio.files.sheets import contact_sheet
    from genstudio.importing.convert import import_tokenizer
    from genstudio.models.tokenizer import Tokenizer
    from genstudio.results import Result
    from genstudio.searching import search
    from genstudio.sharing import share
    from genstudio.studio import Studio
    from genstudio.trainer import train

__all__ = [
    "Critic",
    "Inputs",
    "Request",
    "Result",
    "Settings",
    "Studio",
    "StudioError",
    "Tokenizer",
    "caption",
    "contact_sheet",
    "import_tokenizer",
    "search",
    "share",
    "train",
]

# These bring in torch, so they load on first use and `genstudio --help` stays quick.
_HOMES = {
    "Critic": "critic",
    "Result": "results",
    "Studio": "studio",
    "Tokenizer": "models.tokenizer",
    "caption": "captioning",
    "contact_sheet": "files.sheets",
    "import_tokenizer": "importing.convert",
    "search": "searching",
    "share": "sharing",
    "train": "trainer",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'genstudio' has no attribute {name!r}")
    return getattr(import_module(f"genstudio.{_HOMES[name]}"), name)
