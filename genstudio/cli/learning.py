"""The commands that take a dataset: `train`, `evaluate`, `reconstruct` and `data`."""

import re
from collections.abc import Iterable
from json import dumps
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from genstudio.cli.drawing import Changes, Model, Reranker
from genstudio.errors import StudioError
from genstudio.progress import printable, say
from genstudio.settings import MAX_FRAMES, USUAL_FPS

Data = Annotated[
    Path, Parameter(help="A folder of pictures or clips in any common layout, or one such file, tar or Parquet.")
]
Json = Annotated[bool, Parameter(help="Print JSON.")]
Column = Annotated[str | None, Parameter(help="The column that holds the captions, where several could.")]


def _size(text: str) -> tuple[int, int]:
    """Height and width, from a side or from WIDTHxHEIGHT."""
    match = re.fullmatch(r"(\d{1,4})(?:\s*[x×]\s*(\d{1,4}))?\s*(?:px)?", text.strip().lower())
    if not match or not all(1 <= int(side) <= 2048 for side in match.groups(match[1])):
        raise StudioError(f"--size takes 1 to 2048 pixels, as 64 or as 96x64, not {text!r}")
    return int(match[2] or match[1]), int(match[1])


def report(facts: object, lines: Iterable[str], as_json: bool) -> None:
    print(dumps(facts, indent=2) if as_json else "\n".join(map(printable, lines)))


def train(
    kind: Literal["tokenizer", "generator", "scorer", "critic", "all"],
    data: Data,
    /,
    *,
    out: Path,
    config: str | None = None,
    set: Changes = (),
    minutes: float | None = None,
    steps: int | None = None,
    size: str | None = None,
    frames: int | None = None,
    tokenizer: str | None = None,
    init: str | None = None,
    caption_column: Column = None,
    nproc: int = 1,
    save_every: int | None = None,
    dry_run: bool = False,
    json: Json = False,
) -> None:
    """Train a model on your own pictures or clips. The same command again resumes, and a larger budget extends.

    Args:
        kind: What to train. 'all' gives a tokenizer, a scorer and a generator in one folder.
        out: The run's folder, which is itself a valid --model or --tokenizer.
        config: A TOML file, or the name of a bundled recipe. By default, models are sized to the data and the time.
        minutes: The time to train for; 10 unless a recipe says otherwise.
        steps: The steps to train each model for, in place of --minutes.
        size: The pictures' side in pixels, or WIDTHxHEIGHT.
        frames: The frames of a clip to train on at a time. By default 8 if the data is mostly clips, else 1.
        tokenizer: The tokenizer that a generator, or a critic of codes, learns on. By default, the starter's.
        init: A model to start from: a folder, a Hugging Face id, or 'starter'.
        nproc: Train with DeepSpeed in this many processes.
        save_every: Steps between saves. By default, a save comes every two minutes.
        dry_run: Only print the weights, and the memory that each device needs.
    """
    sides = None if size is None else _size(size)

    from genstudio.trainer import make_job, train_job
    from genstudio.training.estimate import describe, estimate

    changes = (*set, f"data.caption_column={dumps(caption_column, ensure_ascii=False)}") if caption_column else set
    sources = {"data": data, "out": out, "config": config, "tokenizer": tokenizer, "init": init}
    numbers = {"minutes": minutes, "steps": steps, "size": sides, "frames": frames, "save_every": save_every}
    job = make_job(kind=kind, set=changes, **numbers, **sources)
    if dry_run:
        rows = estimate(job, max(1, nproc))
        report(rows, (line for row in rows for line in describe(row)), json)
    else:
        train_job(job, nproc)


def evaluate(
    data: Data,
    /,
    *,
    model: Model = None,
    out: Path | None = None,
    samples: int = 256,
    guidance: float | None = None,
    reranker: Reranker = None,
    features: str | None = None,
    caption_column: Column = None,
    json: Json = False,
) -> None:
    """Measure a model against its data, and write an HTML report that shows which samples are copies.

    Args:
        out: The report's file. By default report.html, in the run's folder or else here.
        samples: How many samples to draw.
        guidance: The guidance to draw them with. By default, the model's own.
        features: The vision model for the Fréchet distance, such as facebook/dinov2-small. By default, the scorer.
    """
    from genstudio.evaluation.report import evaluate as measure

    measured = measure(
        data,
        model,
        out,
        samples=samples,
        reranker=reranker,
        features=features,
        caption_column=caption_column,
        guidance=guidance,
    )
    report(measured.as_dict(), measured.lines(), json)


def reconstruct(data: Data, /, *, out: Path, tokenizer: str | None = None, json: Json = False) -> None:
    """Send pictures and clips through a tokenizer and back, to see what its codes keep.

    Args:
        out: The folder to write: a/x.jpg comes back as a/x.png in it, at the same size, and a clip as MP4.
        tokenizer: A tokenizer's or a generator's folder. By default, the starter's.
    """
    from genstudio.models.tokenizer import Tokenizer
    from genstudio.reconstruct import reconstruct as send

    summary = send(data, Tokenizer.load(tokenizer), out)
    skipped = [f"skipped {each['source']}: {each['reason']}" for each in summary["skipped"]]
    report(
        summary,
        [*skipped, f"Wrote {summary['pictures'] + summary['clips']:,} files to {out}; mean PSNR {summary['psnr']} dB."],
        json,
    )


def inspect(
    data: Data,
    /,
    *,
    export: Path | None = None,
    size: str = "64",
    fit: Literal["crop", "pad", "native"] = "crop",
    alpha: bool = False,
    frames: int = 1,
    fps: float = USUAL_FPS,
    caption_column: Column = None,
    json: Json = False,
) -> None:
    """Report a dataset's layout, counts and sizes, and each skipped file with its reason.

    Args:
        export: Also write what training would see, as a Hugging Face image folder.
        size: The side in pixels to prepare pictures at, or WIDTHxHEIGHT.
        fit: Crop the centre, pad with white, or add crops at the pictures' own resolution.
        alpha: Keep transparency, as an RGBA tokenizer does.
        frames: As in training. Above 1, a folder of numbered pictures that follow on from each other is one clip.
        fps: The frames a second at which clips are read.
    """
    height, width = _size(size)
    if not (0.01 <= fps <= 240 and 1 <= frames <= MAX_FRAMES):
        raise StudioError(f"--fps must be from 0.01 to 240, and --frames from 1 to {MAX_FRAMES}")

    from genstudio.data.inspect import describe
    from genstudio.data.inspect import inspect as look
    from genstudio.data.prepare import Preparation

    summary = look(data, Preparation(height, width, 4 if alpha else 3, fit, fps=fps), caption_column, export, frames)
    report(summary, describe(summary), json)


def stickers(
    *,
    out: Path,
    size: int = 64,
    styles: Annotated[tuple[str, ...], Parameter(show_default=False)] = (),
    groups: Annotated[tuple[str, ...], Parameter(show_default=False)] = (),
    colours: int = 0,
    motions: int = 0,
    scenes: int = 0,
) -> None:
    """Download openly licensed emoji art, and render it as a captioned practice set.

    Args:
        out: The folder to write.
        size: The stickers' side in pixels.
        styles: Any of twemoji, noto, fluent, emojione, blob and firefox, with commas between. By default, all.
        groups: Any of smileys, nature, food, travel, activities and objects. By default, all.
        colours: Also write each sticker in this many other colours, of 7.
        motions: Write clips in place of pictures, with this many of the 8 motions for each thing.
        scenes: Write this many composed pictures instead: colours, backgrounds, pairs, counts and signs.
    """
    from genstudio.data.stickers import make_stickers

    say(f"Wrote {make_stickers(out, size, styles, groups, colours, motions, scenes):,} files to {out}.")


def synonyms(data: Path, /, *, encoder: str = "sentence-transformers/all-mpnet-base-v2") -> None:
    """Add to a dataset's glossary.json the words that a sentence encoder finds near each of its things.

    Args:
        data: The folder that holds the glossary.
        encoder: A sentence encoder with a WordPiece vocabulary, by folder or Hugging Face id.
    """
    from genstudio.data.synonyms import add_guesses

    say(f"The glossary now makes a guess for {add_guesses(data, encoder):,} words.")
