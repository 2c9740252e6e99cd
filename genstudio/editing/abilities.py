"""Which of a model's generators does a task, or why none can."""

from collections.abc import Callable
from dataclasses import replace

from genstudio.errors import StudioError
from genstudio.sampling.artist import Artist
from genstudio.settings import Inputs


def wants_clip(main: Artist, inputs: Inputs) -> bool:
    if inputs.frames is not None:
        return inputs.frames > 1
    edits_a_picture = inputs.image is not None and (inputs.mask is not None or inputs.recolour)
    return inputs.video is not None or (main.frames > 1 and not edits_a_picture)


def stages(main: Artist, helper: Callable[[str], Artist | None], inputs: Inputs) -> list[tuple[Artist, Inputs]]:
    """One generator with its inputs, or two: one for the first frame, and a motion model for the rest.

    `helper` gives the model's "edit" or "motion" generator, if it has one.
    """
    if not wants_clip(main, inputs):
        return [_checked((helper("edit") if inputs.files else None) or main, inputs)]
    if main.frames > 1:
        return [_checked(main, inputs)]
    if (motion := helper("motion")) is None:
        raise StudioError("this model draws only pictures; for clips, train one on clips with --frames")
    if inputs.source is not None:
        return [_checked(motion, inputs)]
    return [*stages(main, helper, replace(inputs, frames=1)), (motion, Inputs(inputs.frames))]


def _checked(artist: Artist, inputs: Inputs) -> tuple[Artist, Inputs]:
    config = artist.generator.config
    if config.first_frame == "given" and (inputs.mask is not None or inputs.recolour):
        raise StudioError("this model's clips come from a motion model, which cannot redraw or recolour a part of one")
    if config.first_frame == "given" and (inputs.source is None or inputs.frames == 1):
        raise StudioError("this is a motion model, which only continues a given picture or clip")
    if inputs.sketch is not None and config.sketch == "none":
        raise StudioError("this model did not learn from sketches; train one with --set model.sketch=lines")
    if inputs.recolour and artist.tokenizer.config.parts == 1:
        raise StudioError("this model cannot recolour, as its tokenizer has no separate colour codes")
    return artist, inputs
