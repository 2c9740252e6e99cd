"""A generator's settings, and its `config.json`."""

from typing import Annotated, Literal

import msgspec

from genstudio.attention.order import Grid, Order
from genstudio.attention.patterns import Pattern, PatternName, ScheduleName, layer_patterns
from genstudio.config import Config, Count, Depth, Rate, Share, Side, Width
from genstudio.models.transformer import check_heads
from genstudio.settings import USUAL_FPS, Settings

MAX_SLOTS = 2**18


class GeneratorConfig(Config, frozen=True):
    width: Width = 256
    layers: Depth = 6
    heads: Depth = 4
    mlp_ratio: Annotated[int, msgspec.Meta(ge=1, le=16)] = 4
    code_width: Width = 48  # of one part's embedding
    text_length: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 32
    max_vocabulary: Annotated[int, msgspec.Meta(ge=258, le=2**20)] = 8192
    padding: Literal["masked", "learned"] = "masked"  # DALL-E learns a padding token for each text position
    predict_text: bool = False  # DALL-E's text loss
    text_encoder: str | None = None  # a frozen one, by folder or Hugging Face id, in place of learned words
    frames: Side = 1  # of codes, in training
    schedule: ScheduleName | tuple[PatternName, ...] = "dalle"
    conv_size: Side = 11
    nearby_size: tuple[Side, Side, Side] = (3, 3, 3)
    order: Literal["wavefront", "raster"] = "wavefront"
    row_lag: Side = 2
    frame_lag: Count | None = None
    edits: bool = False  # it sees kept codes ahead of drawing, and so joins up with them
    sketch: Literal["none", "lines", "labels"] = "none"
    condition_width: Width = 64
    draft_width: Annotated[int, msgspec.Meta(ge=0, le=256)] = 0  # at each position, for each look of a glossary
    mirrors: bool = False  # a masked picture may be mirrored to choose when the mask is drawn, even upside down
    # How it draws unless a request says otherwise:
    guidance: Annotated[float, msgspec.Meta(ge=0, le=100)] = Settings.guidance
    min_p: Share = Settings.min_p
    # For a motion model, which animates the pictures of another:
    first_frame: Literal["drawn", "given"] = "drawn"
    clock: bool = False  # slots know their frame's number, as scripted motions need
    margin: Annotated[float, msgspec.Meta(ge=0, le=0.45)] = 0.0  # of a side, kept clear around a given thing

    def __post_init__(self) -> None:
        check_heads(self.width, self.heads)
        if not self.schedule:
            raise ValueError("schedule names no pattern")
        if not all(size % 2 for size in (self.conv_size, *self.nearby_size)):
            raise ValueError("conv_size and nearby_size must be odd, so that they have a centre")
        if self.frames == 1 and (self.clock or self.first_frame == "given"):
            raise ValueError("clock and first_frame are for a generator of several frames")
        if self.text_encoder and (self.predict_text or self.draft_width):
            raise ValueError("text_encoder goes with neither predict_text nor draft_width")

    @property
    def conditioned(self) -> bool:
        return self.edits or self.sketch != "none"

    def patterns(self) -> list[Pattern]:
        names = layer_patterns(self.schedule, self.layers)
        return [Pattern(name, self.conv_size, self.nearby_size, self.frames) for name in names]

    def order_on(self, grid: Grid) -> Order:
        return Order.raster(grid) if self.order == "raster" else Order.wavefront(grid, self.row_lag, self.frame_lag)


class GeneratorSpec(Config, frozen=True):
    """A generator's `config.json`: its recipe, and what the data and the tokenizer decided."""

    model: GeneratorConfig
    rows: Side
    columns: Side
    codebooks: tuple[tuple[Count, Width], ...]  # for each part, the number of codes and the width of their vectors
    vocabulary_size: Count
    tokenizer_hash: str
    stride: Side  # the tokenizer's, by which a sketch is cut up
    fps: Rate = USUAL_FPS
    looks: Annotated[int, msgspec.Meta(ge=0, le=2**20)] = 0  # so many of the last ids have drafts
    encoder: tuple[str, Width] | None = None  # the text encoder's hash and width

    def __post_init__(self) -> None:
        if self.model.frames * self.rows * self.columns > MAX_SLOTS:
            raise ValueError(f"a generator draws at most {MAX_SLOTS} codes at a time")
