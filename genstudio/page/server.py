"""Put the tabs together and serve them: on loopback by default, with no analytics and no files but its own."""

import ipaddress
import os
import signal
import socket
import tempfile
import threading
import webbrowser
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr
from starlette.middleware import Middleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from genstudio.errors import StudioError
from genstudio.page.explain_tabs import masks_tab, tokenizer_tab
from genstudio.page.generate_tab import GenerateTab, examples
from genstudio.page.history import History
from genstudio.page.inspect_tab import inspect_tab
from genstudio.page.panel import Panel
from genstudio.page.source_tabs import SourceTab
from genstudio.page.train_tab import Training, train_tab
from genstudio.page.workshop import QUIET, Workshop
from genstudio.settings import Inputs, Request
from genstudio.studio import Studio

QUEUE = 16  # requests that may wait; more are turned away
UPLOAD = "256mb"


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


class Gate:
    """Turns away what Gradio would serve and the studio never asks for."""

    def __init__(self, app: ASGIApp, loopback: bool) -> None:
        self.app, self.loopback = app, loopback

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            host = dict(scope["headers"]).get(b"host", b"").decode("latin-1")
            # A site elsewhere can point its own name at loopback, and Gradio fetches any URL given as a file.
            foreign = self.loopback and not (is_loopback(host) or is_loopback(host.rpartition(":")[0]))
            if foreign or "://" in scope["path"]:
                return await PlainTextResponse("Forbidden", 403)(scope, receive, send)
        return await self.app(scope, receive, send)


def build_page(shop: Workshop, training: Training | None) -> gr.Blocks:
    with gr.Blocks(title="genstudio", analytics_enabled=False, delete_cache=(3600, 3600)) as page:
        gr.Markdown("## genstudio")
        model = gr.Dropdown([shop.first], value=shop.first, label="Model", visible="hidden", allow_custom_value=True)
        history = History(shop)
        panels = [Panel(shop, model, history, name) for name in ("generate", "video", "edit")]

        def choosing(name: str) -> dict[Any, Any]:
            """The updates that make this page draw with another of the loaded models."""
            studio = shop.studio(name)
            return {
                model: gr.Dropdown(list(shop.studios), value=name, visible=True),
                generate.examples: gr.Dataset(samples=examples(studio)),
                **{control: value for panel in panels for control, value in panel.usual(studio).items()},
            }

        with gr.Tabs() as tabs:
            with gr.Tab("Pictures", id="generate"):
                generate = GenerateTab(panels[0], page)
            with gr.Tab("Video", id="video") as tab:
                video = SourceTab(panels[1], page, tab, clips=True)
            with gr.Tab("Edit") as tab:
                SourceTab(panels[2], page, tab, clips=False)
            with gr.Tab("Inspect"):
                inspect_tab(shop, model)
            with gr.Tab("Tokenizer"):
                tokenizer_tab(shop, model)
            with gr.Tab("Attention") as tab:
                masks_tab(shop, model, tab)
            follow_model = [
                model,
                generate.examples,
                *(each for panel in panels for each in (panel.guidance, panel.min_p)),
            ]
            if training:
                with gr.Tab("Train"):
                    train_tab(shop, training, page, tabs, choosing, follow_model)
        generate.connect(page, tabs, video)
        model.input(choosing, model, follow_model, **QUIET)
    return page.queue(max_size=QUEUE, api_open=False)


def serve(model: str | None, host: str, port: int, out: Path, browser: bool, **options: Any) -> None:
    """Serve until Ctrl-C or SIGTERM. `options` are those of `Studio.load`."""
    _check_address(host, port)
    with tempfile.TemporaryDirectory(prefix="genstudio-", ignore_cleanup_errors=True) as scratch:
        served = Path(scratch) / "served"
        served.mkdir()
        # Gradio serves all that is in this folder, and by default every Gradio app on the machine shares one.
        os.environ["GRADIO_TEMP_DIR"] = str(served)
        os.environ.pop("GRADIO_ALLOWED_PATHS", None)
        shop = Workshop(partial(Studio.load, **options), model, out, served)
        # The first pictures prepare the kernels for all later ones.
        first = shop.studio(shop.first)
        shop.soon(lambda: list(first.stream(Request("a fox", inputs=Inputs(1)))))
        training = Training(Path(scratch) / "training.log") if is_loopback(host) else None
        page = build_page(shop, training)
        _, url, _ = page.launch(
            server_name=f"[{host}]" if ":" in host else host,
            server_port=port,
            share=False,
            ssr_mode=False,
            mcp_server=False,
            run_history=False,
            enable_monitoring=False,
            footer_links=[],
            max_file_size=UPLOAD,
            theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"]),
            css_paths=Path(__file__).with_name("style.css"),
            head=f"<script>{Path(__file__).with_name('play.js').read_text()}</script>",
            app_kwargs={"middleware": [Middleware(Gate, loopback=is_loopback(host))]},
            prevent_thread_lock=True,
            quiet=True,
        )
        ended = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: ended.set())
        print(f"The studio is at {url} and keeps results in {out}. Ctrl-C closes it.", flush=True)
        if browser and (
            os.name == "nt" or os.uname().sysname == "Darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
        ):
            webbrowser.open(url)
        while not ended.wait(0.5):
            pass
        if training:
            training.close()
        page.close(verbose=False)


def _check_address(host: str, port: int) -> None:
    if not 1 <= port <= 65535:
        raise StudioError(f"--port must be from 1 to 65535, not {port}")
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        reason = (error.strerror or "").partition(" (while")[0]
        raise StudioError(f"cannot listen on {host}:{port}: {reason}; choose another --port or --host") from None
