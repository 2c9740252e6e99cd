"""The commands that read pictures: `caption`, `ask` and `search`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from genstudio.cli.drawing import Device
from genstudio.cli.learning import Data, Json, report
from genstudio.errors import StudioError

Writer = Annotated[
    str | None,
    Parameter(help="A critic, or any image-to-text model, by folder or Hugging Face id. The default knows stickers."),
]
SHOWN = 10


def caption(data: Data, /, *, model: Writer = None, device: Device = None, json: Json = False) -> None:
    """Write x.txt beside each x.jpg that has no caption, and list them as model-labelled. Nothing is overwritten."""
    from genstudio import captioning

    summary = captioning.caption(data, model, device=device)
    written, reasons = summary["written"], Counter(each["reason"] for each in summary["skipped"])
    examples = {each["reason"]: each["source"] for each in reversed(summary["skipped"])}
    lines = [f"{source}: {text}" for source, text in list(written.items())[:SHOWN]]
    lines += [f"skipped {count:,}, such as {examples[reason]}: {reason}" for reason, count in reasons.items()]
    listed = f", listed in {captioning.RECORD}" * bool(written)
    lines.append(f"Wrote {len(written):,} model-labelled captions{listed}; {summary['had_captions']:,} had captions.")
    hint = f"; {captioning.FOR_PHOTOGRAPHS}" * (captioning.UNSURE in reasons)
    report(summary, [*lines, *[f"Some were left out{hint}."] * bool(hint and written)], json)
    if not written and not summary["had_captions"]:
        raise StudioError(f"nothing in {data} could be captioned{hint}")


def ask(file: Path, question: str, /, *, model: Writer = None, device: Device = None, json: Json = False) -> None:
    """Answer a question about a picture or clip, such as its colours, counts and places.

    Args:
        file: The picture or clip.
        question: In quotes, as in "what colour is the cat?".
    """
    from genstudio import captioning

    answer = captioning.ask(file, question, model, device=device)
    report({"answer": answer}, [answer], json)


def search(
    data: Data,
    text: str,
    /,
    *,
    model: str | None = None,
    count: Annotated[int | None, Parameter(name=["--count", "-n"])] = None,
    device: Device = None,
    json: Json = False,
) -> None:
    """List the pictures and clips that best match a text, by what they show.

    Args:
        text: What to look for, in quotes.
        model: A critic, a scorer, or for photographs a CLIP or SigLIP, by folder or Hugging Face id.
        count: How many to list. By default 10, or all with --json.
    """
    if count is not None and count < 1:
        raise StudioError(f"--count must be at least 1, not {count}")

    from genstudio.searching import search as rank

    best = rank(data, text, model, device=device)[: count or (None if json else SHOWN)]
    report(best, (f"{each['score']:.3f}  {each['file']}" for each in best), json)
