"""A critic's settings, and its `config.json`."""

from typing import Annotated, Literal

import msgspec

from genstudio.config import Config, Count, Depth, Rate, Side, Width
from genstudio.models.transformer import check_heads

Skill = Literal["matching", "alignment", "words", "pictures", "order", "captions", "questions"]


class CriticConfig(Config, frozen=True):
    input: Literal["patches", "codes", "regions"] = "patches"
    fusion: Literal["single", "dual"] = (
        "single"  # dual has weights for each stream, which co-attend in every other layer
    )
    width: Width = 128
    layers: Depth = 4
    heads: Depth = 4
    mlp_ratio: Annotated[int, msgspec.Meta(ge=1, le=16)] = 3
    patch: Annotated[int, msgspec.Meta(ge=1, le=64)] = 4  # in pixels
    halvings: Annotated[int, msgspec.Meta(ge=0, le=5)] = 2  # by convolutions, after patches or codes; ViLT has none
    picture_width: Width = 32  # it doubles at each halving
    regions: Annotated[int, msgspec.Meta(ge=1, le=256)] = 8  # at most, the whole picture among them
    tags: bool = True  # a region is told its object's name, as in Oscar
    detector: str | None = None  # finds the regions of a picture that has none listed, by folder or Hugging Face id
    text_length: Annotated[int, msgspec.Meta(ge=4, le=1024)] = 24
    max_vocabulary: Annotated[int, msgspec.Meta(ge=258, le=2**20)] = 4096

    def __post_init__(self) -> None:
        check_heads(self.width, self.heads)
        if self.detector and self.input != "regions":
            raise ValueError('detector goes with input = "regions"')
        if self.fusion == "dual" and self.layers < 2:
            raise ValueError("dual fusion needs at least two layers")


class CriticSpec(Config, frozen=True):
    """A critic's `config.json`: its recipe, and what the data decided."""

    model: CriticConfig
    vocabulary_size: Count
    size: tuple[Side, Side]  # height and width in pixels
    fit: Literal["crop", "pad"]
    frames: Side
    fps: Rate
    learned: tuple[Skill, ...]
    stride: Side  # pixels to a patch or a code
    codebooks: tuple[tuple[Count, Width], ...] = ()
    tokenizer_hash: str | None = None

    def __post_init__(self) -> None:
        if any(side % self.cell for side in self.size):
            raise ValueError(f"a critic's size must be a multiple of {self.cell} pixels, the side of one of its tokens")

    @property
    def cell(self) -> int:
        """The side in pixels of a picture's token."""
        return self.stride * 2**self.model.halvings

    @property
    def grid(self) -> tuple[int, int]:
        return self.size[0] // self.cell, self.size[1] // self.cell
