"""A report as one HTML file that needs nothing else. Every text from a user is escaped."""

import base64
from html import escape

import numpy as np
from PIL import Image

from genstudio.evaluation.findings import Findings, Pair
from genstudio.files.saving import encode_frames
from genstudio.settings import USUAL_FPS

OPENING = '<!doctype html>\n<meta name="generator" content="genstudio">'
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1280px; margin: 2em auto; padding: 0 1em; color: #1f2937 }
td { padding: 3px 24px 3px 0; border-bottom: 1px solid #e5e7eb } td + td { text-align: right; font-weight: 600 }
table { border-collapse: collapse } small, .facts { color: #6b7280 } .remark { background: #fef3c7; padding: .6em 1em }
.pairs { display: flex; flex-wrap: wrap; gap: 8px } .pairs img { width: 96px } img { max-width: 100% }
figure { margin: 0; width: 192px; padding: 6px; border: 2px solid #e5e7eb; border-radius: 6px; font-size: 13px }
figcaption * { display: block; overflow: hidden; text-overflow: ellipsis; white-space: nowrap }
.copy { border-color: #dc2626 } .copy b { color: #dc2626 }
"""


def render(title: str, findings: Findings, charts: str, preview: Image.Image | None) -> str:
    rows = "".join(f"<tr><td>{escape(label)}<td>{form.format(value)}" for _, label, value, form in findings.figures)
    facts = "; ".join(f"{key.replace('_', ' ')}: {value}" for key, value in findings.facts.items())
    return "\n".join(
        [
            f'{OPENING}<meta charset="utf-8"><title>{escape(title)}</title><style>{STYLE}</style>',
            f"<h1>{escape(title)}</h1>",
            *(f'<p class="remark">{escape(remark)}</p>' for remark in findings.remarks),
            f'<table>{rows}</table><p class="facts">{escape(facts)}</p>',
            f"<h2>Training</h2>{charts}" if charts else "",
            f"<h2>The last preview</h2>{_image(np.asarray(preview)[None])}" if preview else "",
            *(
                f'<h2>{escape(heading)}</h2><div class="pairs">{"".join(map(_pair, pairs))}</div>'
                for heading, pairs in findings.galleries.items()
            ),
        ]
    )


def _pair(pair: Pair) -> str:
    label, detail = escape(pair.label[:300]), escape(pair.detail)
    caption = f'<span title="{label}">{label}</span><small title="{detail}">{detail}</small>'
    opening, verdict = ('<figure class="copy">', "<b>a copy</b>") if pair.flagged else ("<figure>", "")
    images = _image(pair.left.numpy()) + _image(pair.right.numpy())
    return f"{opening}{images}<figcaption>{caption}{verdict}</figcaption></figure>"


def _image(frames: np.ndarray) -> str:
    return (
        f'<img alt="" src="data:image/png;base64,{base64.b64encode(encode_frames(frames, "png", USUAL_FPS)).decode()}">'
    )
