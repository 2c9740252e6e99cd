"""A run's metrics as SVG line charts, for the report and the page."""

from html import escape
from pathlib import Path
from typing import Any

from genstudio.files.runs import RUN, read_metrics
from genstudio.files.store import read_json

WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 420, 210, 52, 26, 24
CHARTS = {"loss": ("loss", "val_loss"), "PSNR": ("psnr", "val_psnr"), "accuracy": ("val_accuracy",)}
MAX_POINTS = 400


def curves(name: str, rows: list[dict[str, Any]]) -> str:
    """One chart for each family of metrics that `rows` hold: training in blue, held-out in orange."""
    charts = []
    for title, keys in CHARTS.items():
        lines = {key: points for key in keys if (points := [(row["step"], row[key]) for row in rows if key in row])}
        if lines:
            charts.append(_chart(f"{name}: {title}", lines))
    return "".join(charts)


def _chart(title: str, lines: dict[str, list[tuple[int, float]]]) -> str:
    last = max(step for points in lines.values() for step, _ in points)
    # The first steps are far off the rest, and would flatten the curve.
    values = [value for points in lines.values() for step, value in points if step >= last / 25]
    low, high = min(values), max(values)
    span = high - low or 1
    marks = [f'<text x="{LEFT}" y="15" font-weight="bold">{escape(title)}</text>']
    for share in (0, 0.5, 1):
        y = HEIGHT - BOTTOM - share * (HEIGHT - TOP - BOTTOM)
        marks.append(f'<path d="M{LEFT} {y}H{WIDTH - 8}" stroke="#8884"/>')
        marks.append(f'<text x="{LEFT - 6}" y="{y + 4}" text-anchor="end">{low + share * span:.3g}</text>')
    marks.append(f'<text x="{WIDTH - 8}" y="{HEIGHT - 6}" text-anchor="end">step {last:,}</text>')
    for place, (key, points) in enumerate(lines.items()):
        colour, label = ("#ea580c", "held out") if key.startswith("val_") else ("#2563eb", "training")
        placed = [
            (LEFT + step / last * (WIDTH - LEFT - 8), HEIGHT - BOTTOM - (value - low) / span * (HEIGHT - TOP - BOTTOM))
            for step, value in [*points[:: len(points) // MAX_POINTS + 1], points[-1]]
            if low <= value <= high
        ]
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in placed)
        marks.append(f'<polyline fill="none" stroke="{colour}" stroke-width="1.5" points="{path}"/>')
        marks += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="2.5" fill="{colour}"/>' for x, y in placed if len(placed) < 20]
        marks.append(f'<text x="{LEFT + 70 * place}" y="{HEIGHT - 6}" fill="{colour}">{label}</text>')
    style = "display:inline-block;max-width:100%;font:12px sans-serif"
    frame = f'viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" fill="currentColor" role="img" style="{style}"'
    return f"<svg {frame}>{''.join(marks)}</svg>"


def run_curves(folder: Path) -> str:
    """The charts of a run, after those of the tokenizer and the scorer that were trained inside it."""
    runs = [each for each in (folder / "tokenizer", folder / "scorer", folder) if (each / RUN).is_file()]
    return "".join(curves(read_json(each / RUN)["kind"], read_metrics(each)) for each in runs)
