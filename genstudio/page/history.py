"""The results that one browser has been shown, which that browser keeps."""

from collections.abc import Sequence
from typing import Any

import gradio as gr

from genstudio.page.workshop import QUIET, Workshop
from genstudio.results import Result

LENGTH = 96
GALLERY: dict[str, Any] = {
    "format": "png",
    "interactive": False,
    "object_fit": "contain",
    "buttons": ["download", "fullscreen"],
    "fit_columns": False,
    "elem_classes": "labelled",
}


class History:
    def __init__(self, shop: Workshop) -> None:
        self.shop = shop
        # The secret is fixed so that a browser's history also outlasts the server.
        self.state = gr.BrowserState([], storage_key="genstudio-history", secret="genstudio")

    def show(self, page: gr.Blocks) -> gr.Gallery:
        gallery = gr.Gallery(label="History", columns=8, elem_id="history", **GALLERY)
        gr.on([page.load, self.state.change], self._files, self.state, gallery, trigger_mode="always_last", **QUIET)
        return gallery

    def extended(self, history: Any, names: list[str], results: Sequence[Result]) -> list[list[str]]:
        new = [[name, f"{each.prompt[:80]} · seed {each.seed}"] for name, each in zip(names, results, strict=True)]
        return [*new, *(entry for entry in _entries(history) if entry[0] not in names)][:LENGTH]

    def _files(self, history: Any) -> list[tuple[str, str]]:
        return [(path, label) for name, label in _entries(history) if (path := self.shop.offer(name))]


def _entries(history: Any) -> list[list[str]]:
    """File names and labels. They come from the browser, which may hold anything."""
    entries = history[:LENGTH] if isinstance(history, list) else []
    return [entry for entry in entries if isinstance(entry, list) and list(map(type, entry)) == [str, str]]
