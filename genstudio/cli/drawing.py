"""The commands that use a model: `ui`, `sample` and `masks`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from genstudio.errors import StudioError
from genstudio.progress import say
from genstudio.settings import Inputs, Request, Settings

Model = Annotated[str | None, Parameter(help="A model's folder or Hugging Face id. By default, the starter.")]
Reranker = Annotated[
    str | None,
    Parameter(
        help="A scorer's folder, a CLIP or SigLIP by folder or id, 'critic' or 'none'. By default, the model's own."
    ),
]
Device = Annotated[str | None, Parameter(help="cpu, cuda, cuda:1 or mps. By default, the best that is present.")]
Precision = Annotated[Literal["auto", "bf16", "fp32"], Parameter(help="auto is bf16 on a CPU that has it, else fp32.")]
Changes = Annotated[
    tuple[str, ...], Parameter(help="Change a recipe's value, as in model.width=128. Repeatable.", show_default=False)
]


def ui(
    *,
    model: Model = None,
    host: str = "127.0.0.1",
    port: int = 7860,
    out: Path = Path("outputs"),
    reranker: Reranker = None,
    device: Device = None,
    precision: Precision = "auto",
    no_browser: bool = False,
) -> None:
    """Open the studio in a browser.

    Args:
        host: The address to listen on. The page has no login, so any other than loopback lets others use it.
        port: The port to listen on.
        out: Where pictures are kept.
        no_browser: Only print the address.
    """
    from genstudio.page.server import serve

    serve(model, host, port, out, not no_browser, reranker=reranker, device=device, precision=precision)


def sample(
    prompt: str | None = None,
    /,
    *,
    out: Path,
    prompts: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    model: Model = None,
    count: Annotated[int | None, Parameter(name=["--count", "-n"])] = None,
    candidates: int | None = None,
    seed: int | None = None,
    guidance: float | None = None,
    negative: str = Settings.negative,
    temperature: float = Settings.temperature,
    top_k: int = Settings.top_k,
    top_p: float = Settings.top_p,
    min_p: float | None = None,
    varied: bool = False,
    frames: int | None = None,
    image: Path | None = None,
    video: Path | None = None,
    mask: Path | None = None,
    sketch: Path | None = None,
    recolour: Annotated[bool, Parameter(name=["--recolour", "--recolor"])] = False,
    keep: int | None = None,
    strength: float = Inputs.strength,
    format: Literal["mp4", "gif", "webp"] = "mp4",
    reranker: Reranker = None,
    shard: str | None = None,
    device: Device = None,
    precision: Precision = "auto",
) -> None:
    """Draw or edit pictures and clips into a folder, with a row of manifest.jsonl for each.

    Args:
        prompt: What to draw. With a file to work from, it may be left out.
        out: The folder for the pictures. Nothing in it is overwritten.
        prompts: A text, CSV or JSONL file of prompts, or - for standard input. The same command again resumes.
        count: How many pictures to keep for each prompt. By default 4, or all candidates if there are fewer.
        candidates: How many to draw and rank. By default four times the count, or the count if there is no scorer.
        seed: Candidate i uses seed + i. Random unless given; -1 is random too.
        guidance: How hard to follow the prompt; 1 is no guidance. By default the model's own, which is usually 2.
        negative: What to steer away from.
        temperature: 0 always takes the likeliest code.
        top_k: Choose among this many codes; 0 is all.
        top_p: Choose among the codes that make up this share of the probability.
        min_p: Before guidance, rule out codes with less than this share of the best one's probability.
            By default the model's own, which is usually 0.1.
        varied: Keep different pictures rather than repeats, where they score nearly as well.
        frames: Draw a clip of this many frames, any given ones included. By default, the video's or the model's own.
        image: A picture to edit with --mask or --recolour, to animate with --frames, or else to make variations on.
        video: A clip to edit with --mask or --recolour, or else to go on from.
        mask: White marks what to redraw. It is scaled to fit, and the rest stays as it is.
        sketch: A line drawing or label map to follow, or a clip of them.
        recolour: Keep the shapes, and redraw only the colours.
        keep: How many frames of --video to go on from. By default all if --frames asks for more, else the first.
        strength: The share of --image that a variation redraws.
        format: The kind of file for clips.
        shard: As i/n, do only every n-th of the prompts. Shards can share a folder.
    """
    inputs = Inputs(frames, image, video, mask, sketch, recolour, keep, strength)
    if (prompt is None) == (prompts is None) and (prompts or not inputs.files):
        raise StudioError("give either a prompt, in quotes, or --prompts FILE")
    if shard and not prompts:
        raise StudioError("--shard divides the prompts of --prompts FILE")
    own = {name: value for name, value in (("guidance", guidance), ("min_p", min_p)) if value is not None}
    chosen: dict[str, Any] = {"negative": negative, "temperature": temperature, "top_k": top_k, "top_p": top_p, **own}
    request = Request(
        "each row's own" if prompts else prompt or "", count, candidates, seed, Settings(**chosen), varied, inputs
    )

    from genstudio.batch.manifest import Manifest
    from genstudio.batch.prompts import PromptList
    from genstudio.batch.run import Shard, sample_list, sample_one
    from genstudio.studio import Studio

    part, listed = Shard.parse(shard or "1/1"), None if prompts is None else PromptList(prompts)
    studio = Studio.load(model, reranker=reranker, device=device, precision=precision)
    request = replace(request, settings=studio.settings(inputs, **chosen))
    if listed is None:
        print(*sample_one(studio, request, out, format), sep="\n")
        return
    if reason := studio.why_not(inputs):
        raise StudioError(reason)
    outcome = sample_list(studio, listed, request, seed not in (None, -1), Manifest(out, format), part)
    say(
        f"Drew {outcome.drawn:,} prompts into {out}"
        + (f"; {outcome.kept:,} were there already." if outcome.kept else ".")
    )
    if outcome.failed:
        raise StudioError(f"{outcome.failed:,} of the rows could not be drawn; they are listed in {outcome.errors}")


def masks(*, out: Path, config: str = "starter", set: Changes = (), side: int = 16) -> None:
    """Draw the attention masks of a generator's recipe.

    Args:
        out: The picture to write, such as masks.png.
        config: A TOML file, or the name of a bundled recipe.
        side: The grid's rows and columns, in codes.
    """
    if out.suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp"):
        raise StudioError(f"--out must name a picture, such as masks.png, not {out}")

    from genstudio.files.disk import writable_folder
    from genstudio.masks import recipe_masks

    picture = recipe_masks(config, set, side)
    picture.save(writable_folder(out.parent) / out.name)
    print(out)
