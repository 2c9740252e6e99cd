"""A tokenizer's settings, and its `config.json`."""

from typing import Annotated, Any, Literal

import msgspec

from genstudio.config import Config, Depth, Side, Width
from genstudio.models.quantizers import QuantizerConfig


class TokenizerConfig(Config, frozen=True):
    stride: Annotated[int, msgspec.Meta(ge=1, le=64)] = 4
    time_stride: Annotated[int, msgspec.Meta(ge=1, le=16)] = 1  # frames to a frame of codes, after the first
    channels: Literal[3, 4] = 3
    encoder_width: Annotated[int, msgspec.Meta(ge=2, le=16384)] = 64
    encoder_blocks: Depth = 2
    decoder_width: Width = 96
    decoder_blocks: Depth = 3
    # With more than one part, the last is a colour code from chroma. The others are shape codes from luma.
    parts: Literal[1, 2, 3] = 2
    quantizer: QuantizerConfig = QuantizerConfig()
    colour: QuantizerConfig = QuantizerConfig(levels=(5, 5, 4), codes=128)
    output: Literal["linear", "logit-laplace"] = "linear"

    @property
    def quantizers(self) -> tuple[QuantizerConfig, ...]:
        return (self.quantizer,) if self.parts == 1 else (*[self.quantizer] * (self.parts - 1), self.colour)

    @property
    def part_names(self) -> tuple[str, ...]:
        return (("",), ("shape", "colour"), ("shape", "detail", "colour"))[self.parts - 1]


class Foreign(Config, frozen=True):
    """The network of an imported tokenizer."""

    origin: str
    network: Literal["vqgan", "openai", "dalle-pytorch"]
    options: dict[str, Any]  # of its constructor
    mean: tuple[float, ...]  # it works on (pixels from 0 to 1 − mean) / spread, for each channel
    spread: tuple[float, ...]
    choice: Literal["nearest", "cosine", "logits"] = "nearest"  # how a VQGAN picks a code


class TokenizerSpec(Config, frozen=True):
    """A tokenizer's `config.json`."""

    model: TokenizerConfig
    size: tuple[Side, Side]  # the height and width that it was trained at
    imported: Foreign | None = None  # if set, only the stride, channels and parts of `model` count
