"""The tokenizer: a discrete VAE from pixels to codes and back.

It cuts patches first and restores them last, so no layer runs at full resolution. Nothing in it looks at a whole
picture, which is why it takes any size that its stride divides.
"""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
import torch
import torch.nn.functional as F
from einops import rearrange
from PIL import Image
from torch import Tensor, nn

from genstudio.config import Config, Depth, Side, Width
from genstudio.errors import StudioError
from genstudio.files import store
from genstudio.files.pictures import decode_picture
from genstudio.hardware import pick_device
from genstudio.models.pixels import from_image, to_float, to_image
from genstudio.models.quantizers import Quantized, Quantizer, QuantizerConfig, build_quantizer

LAPLACE_MARGIN = 0.1  # the logit-Laplace density lives on (0, 1), so DALL-E keeps pixels this far from its ends
TILE = 256  # the side, in codes, of the pieces in which a large picture is reconstructed


class TokenizerConfig(Config, frozen=True):
    stride: Annotated[int, msgspec.Meta(ge=1, le=64)] = 4
    channels: Literal[3, 4] = 3
    encoder_width: Annotated[int, msgspec.Meta(ge=2, le=16384)] = 64
    encoder_blocks: Depth = 2
    decoder_width: Width = 96
    decoder_blocks: Depth = 3
    parts: Literal[1, 2] = 2  # with two, `quantizer` gives a shape code from luma, and `colour` one from chroma
    quantizer: QuantizerConfig = QuantizerConfig()
    colour: QuantizerConfig = QuantizerConfig(levels=(5, 5, 4), codes=128)
    output: Literal["linear", "logit-laplace"] = "linear"

    @property
    def quantizers(self) -> tuple[QuantizerConfig, ...]:
        return (self.quantizer, self.colour)[: self.parts]


class TokenizerSpec(Config, frozen=True):
    """A tokenizer's `config.json`."""

    model: TokenizerConfig
    size: tuple[Side, Side]  # the height and width that it was trained at


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1)
        nn.init.zeros_(self.second.weight)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(F.silu(self.first(x)))


class ConvNet(nn.Module):
    """[B, h, w, inputs] to [B, h, w, outputs]."""

    def __init__(self, inputs: int, width: int, blocks: int, outputs: int) -> None:
        super().__init__()
        self.embed = nn.Linear(inputs, width)
        self.blocks = nn.Sequential(*(Residual(width) for _ in range(blocks)))
        self.unembed = nn.Linear(width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = self.embed(x.to(self.embed.weight.dtype))
        return self.unembed(self.blocks(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)).float()


def shape_and_colour(pixels: Tensor) -> list[Tensor]:
    """Luma with any alpha, and two channels of chroma."""
    red, green, blue = pixels[..., :3].split(1, -1)
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    return [torch.cat([luma, pixels[..., 3:]], -1), torch.cat([blue - luma, red - luma], -1)]


class Tokenizer(nn.Module):
    hash: str  # of the folder that it was loaded from

    def __init__(self, spec: TokenizerSpec) -> None:
        super().__init__()
        self.spec, self.config = spec, spec.model
        config, area = spec.model, spec.model.stride**2
        self.stride = config.stride
        self.quantizers: list[Quantizer] = nn.ModuleList(map(build_quantizer, config.quantizers))  # type: ignore[assignment]
        channels = [config.channels] if config.parts == 1 else [config.channels - 2, 2]
        widths = [config.encoder_width, config.encoder_width // 2]
        self.encoders = nn.ModuleList(
            ConvNet(area * channels[part], widths[part], config.encoder_blocks, quantizer.input_dim)
            for part, quantizer in enumerate(self.quantizers)
        )
        outputs = area * config.channels * (2 if config.output == "logit-laplace" else 1)
        inputs = sum(codebook.shape[1] for codebook in self.codebooks)
        self.decoder = ConvNet(inputs, config.decoder_width, config.decoder_blocks, outputs)

    @classmethod
    def load(cls, name: str | Path | None = None, device: str | None = None) -> "Tokenizer":
        """From a tokenizer's or a generator's folder, or a hub id. With no name, the starter's."""
        folder = store.find_part(name, "tokenizer")
        tokenizer = cls(store.read_spec(folder, "tokenizer", TokenizerSpec))
        store.load_weights(tokenizer, folder)
        tokenizer.hash = store.model_hash(folder)
        return tokenizer.to(pick_device(device)).eval().requires_grad_(False)

    @property
    def codebooks(self) -> list[Tensor]:
        """For each part, the vector of every code: [K, d]."""
        return [quantizer.codebook for quantizer in self.quantizers]

    @property
    def device(self) -> torch.device:
        return self.decoder.embed.weight.device

    def forward(self, pixels: Tensor, temperature: Tensor | float = 1.0) -> tuple[Tensor, list[Quantized]]:
        """The training pass: the decoder's raw output, and what each quantizer made of its part."""
        parts = self._quantize(pixels, temperature)
        grid = (*pixels.shape[:2], pixels.shape[2] // self.stride, pixels.shape[3] // self.stride)
        return self._render(torch.cat([part.vectors for part in parts], -1).view(*grid, -1)), parts

    @torch.no_grad()
    def encode(self, pixels: Tensor) -> Tensor:
        """Pixels [B, T, H, W, C], as bytes or as floats in -1..1, to codes [B, T, H/stride, W/stride, P]."""
        channels, stride = self.config.channels, self.stride
        if pixels.ndim != 5 or pixels.shape[-1] != channels:
            raise StudioError(f"pixels must be [batch, frames, height, width, {channels}], not {list(pixels.shape)}")
        if pixels.dtype != torch.uint8 and not (pixels.is_floating_point() and pixels.abs().max() <= 2):
            raise StudioError("pixels must be uint8, or floats from -1 to 1")
        batch, frames, height, width, _ = pixels.shape
        if height % stride or width % stride:
            raise StudioError(f"the tokenizer's stride, {stride}, does not divide a picture of {width}×{height}")
        parts = self._quantize(to_float(pixels.to(self.device)), 1.0)
        return torch.stack([part.codes for part in parts], -1).view(
            batch, frames, height // stride, width // stride, -1
        )

    @torch.no_grad()
    def decode(self, codes: Tensor) -> Tensor:
        """Codes [B, T, h, w, P] to pixels [B, T, H, W, C] in -1..1."""
        if codes.ndim != 5 or codes.shape[-1] != self.config.parts or codes.is_floating_point():
            wanted = f"integers of [batch, frames, rows, columns, {self.config.parts}]"
            raise StudioError(f"codes must be {wanted}, not {codes.dtype} of {list(codes.shape)}")
        vectors = []
        for codebook, part in zip(self.codebooks, codes.to(self.device).long().unbind(-1), strict=True):
            if part.min() < 0 or part.max() >= len(codebook):
                raise StudioError(f"a code lies outside this tokenizer's 0 to {len(codebook) - 1}")
            vectors.append(codebook[part])
        return self.to_pixels(self._render(torch.cat(vectors, -1))).clamp(-1, 1)

    def reconstruct(self, image: Image.Image) -> Image.Image:
        """A picture of any size, through codes and back, at the same size. Large ones go in overlapping tiles."""
        pixels = from_image(decode_picture(image, self.config.channels))
        _, height, width, _ = pixels.shape
        rows, columns = (torch.arange(side + -side % self.stride).clamp(max=side - 1) for side in (height, width))
        tile = TILE * self.stride
        reach = 2 * (self.config.encoder_blocks + self.config.decoder_blocks) * self.stride
        result = Image.new("RGBA" if self.config.channels == 4 else "RGB", (width, height))
        for top in range(0, height, tile):
            for left in range(0, width, tile):
                y, x = max(0, top - reach), max(0, left - reach)
                piece = pixels[:, rows[y : top + tile + reach, None], columns[x : left + tile + reach]]
                piece = self.decode(self.encode(piece[None]))[0]
                result.paste(to_image(piece[:, top - y :, left - x :][:, :tile, :tile]), (left, top))
        return result

    def to_pixels(self, output: Tensor) -> Tensor:
        """The decoder's raw output as pixels, not yet clamped."""
        if self.config.output == "linear":
            return output
        return (2 * output[..., : self.config.channels].sigmoid() - 1) / (1 - 2 * LAPLACE_MARGIN)

    def _quantize(self, pixels: Tensor, temperature: Tensor | float) -> list[Quantized]:
        planes = [pixels] if self.config.parts == 1 else shape_and_colour(pixels)
        parts = []
        for plane, encoder, quantizer in zip(planes, self.encoders, self.quantizers, strict=True):
            z = encoder(rearrange(plane, "b t (h i) (w j) c -> (b t) h w (i j c)", i=self.stride, j=self.stride))
            with torch.autocast(z.device.type, enabled=False):  # half precision would merge neighbouring codes
                parts.append(quantizer(z.flatten(1, 2), temperature))
        return parts

    def _render(self, vectors: Tensor) -> Tensor:
        patches = self.decoder(vectors.flatten(0, 1))
        pattern = "(b t) h w (i j c) -> b t (h i) (w j) c"
        return rearrange(patches, pattern, b=len(vectors), i=self.stride, j=self.stride)
