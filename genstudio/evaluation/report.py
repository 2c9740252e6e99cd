"""`genstudio evaluate`, which also ends every run: measure a model on a dataset, and write the report."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from genstudio.data.dataset import Dataset, load_dataset
from genstudio.data.items import Scan
from genstudio.data.prepare import Preparation
from genstudio.data.scan import scan
from genstudio.data.split import Split, split
from genstudio.errors import StudioError
from genstudio.evaluation import html
from genstudio.evaluation.findings import Findings, judge_generator, judge_tokenizer
from genstudio.files import store
from genstudio.files.curves import run_curves
from genstudio.files.disk import writable_folder, write_whole
from genstudio.files.pictures import read_picture
from genstudio.files.runs import RUN, latest_preview, read_metrics
from genstudio.models.tokenizer import Tokenizer
from genstudio.settings import USUAL_FPS, Settings
from genstudio.studio import Studio

REPORT = "report.html"
MAX_SAMPLES = 5000
REVIEWED = {
    "accuracy": "Held-out pictures matched to their caption",
    "twins": "Held-out captions preferred to a twin with one thing wrong",
    "answers": "Held-out questions answered word for word",
}


@dataclass(frozen=True)
class Report:
    path: Path
    findings: Findings

    def lines(self) -> list[str]:
        figures = [f"{label}: {form.format(value)}" for _, label, value, form in self.findings.figures]
        return [*figures, *self.findings.remarks, f"Report: {self.path}"]

    def as_dict(self) -> dict[str, Any]:
        figures = {key: round(value, 4) for key, _, value, _ in self.findings.figures}
        return {**figures, **self.findings.facts, "remarks": self.findings.remarks, "report": str(self.path)}


def evaluate(
    data: Path,
    model: str | Path | None = None,
    out: Path | None = None,
    *,
    samples: int = 256,
    reranker: str | None = None,
    features: str | None = None,
    caption_column: str | None = None,
    guidance: float | None = None,
) -> Report:
    """`out` is the HTML file. By default it goes in the model's folder if that is a run, else in the current one."""
    if not 2 <= samples <= MAX_SAMPLES:
        raise StudioError(f"--samples must be from 2 to {MAX_SAMPLES:,}, not {samples}")
    if guidance is not None:
        Settings(guidance)  # a bad value is refused before any work
    folder = store.find_folder(model)
    kind, run = store.kind_of(folder), store.read_json(folder / RUN) if (folder / RUN).is_file() else {}
    if kind is None:
        raise StudioError(f"{model} is another program's model, and only genstudio's own can be evaluated")
    path = _claim(out or (folder if run else Path()))
    findings, preview = Findings(facts={"model": f"{kind} {store.model_hash(folder)}"}), None
    options = run.get("recipe", {}).get("data", {})
    if kind in ("scorer", "critic"):
        last = {key: value for row in read_metrics(folder) for key, value in row.items()}
        findings.figures += [
            (key, f"{label}, in training", last[f"val_{key}"], "{:.0%}")
            for key, label in REVIEWED.items()
            if f"val_{key}" in last
        ]
        preview = read_picture(sheet) if (sheet := latest_preview(folder)) else None
    else:
        found = scan(data, folder if run else None, caption_column or options.get("caption_column"))
        studio = None if kind == "tokenizer" else Studio.load(folder, reranker=reranker)
        tokenizer = studio.tokenizer if studio else Tokenizer.load(folder)
        dataset, rows = _read(found, tokenizer, studio, options)
        findings.facts |= {"pictures": len(dataset.items) - dataset.clips, "clips": dataset.clips}
        if run and run["data"]["pictures"] != dataset.digest:
            findings.remarks.append(
                "The model was trained on other pictures than these; copies are sought among these."
            )
        if studio:
            found.require_captions([dataset.item(row) for row in rows.training.tolist()])
            judge_generator(findings, studio, dataset, rows, samples, features, studio.settings(guidance=guidance))
        judge_tokenizer(findings, tokenizer, dataset, rows)
    page = html.render(f"genstudio: {folder.resolve().name}", findings, run_curves(folder), preview)
    write_whole(path, page.encode(errors="replace"))
    return Report(path, findings)


def _read(found: Scan, tokenizer: Tokenizer, studio: Studio | None, options: dict[str, Any]) -> tuple[Dataset, Split]:
    """The data as the run saw it."""
    height, width = studio.artist.size if studio else tokenizer.spec.size
    how: dict[str, Any] = {key: options[key] for key in ("fit", "crops") if key in options}
    frames = studio.artist.frames if studio else options.get("clip_frames", 1)
    how["fps"] = studio.artist.fps if studio and frames > 1 else options.get("fps", USUAL_FPS)
    if studio and studio.generator.config.sketch in found.sketch_kinds:
        how["sketch"] = studio.generator.config.sketch
    dataset = load_dataset(found, Preparation(height, width, tokenizer.config.channels, **how), frames)
    # With no record of a run, nothing is known to have been held out.
    return dataset, split(dataset, options.get("held_out", 0), captioned_only=studio is not None)


def _claim(path: Path) -> Path:
    path = path if path.suffix.lower() in (".html", ".htm") else path / REPORT
    writable_folder(path.parent)
    if path.exists() and not path.read_bytes().startswith(html.OPENING.encode()):
        raise StudioError(f"{path} exists and is no report; name another file with --out")
    return path
