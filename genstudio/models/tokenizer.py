"""The tokenizer: a discrete VAE from pixels to codes and back.

It cuts patches first and restores them last, so no layer runs at full resolution. Nothing in it looks at a whole
picture, which is why it takes any size that its stride divides. It works frame by frame, as GODIVA's does, or with a
`time_stride` on groups of frames. Then it is causal, so a clip's first frame has the codes of that picture alone.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from einops import rearrange
from PIL import Image
from torch import Tensor, nn

from genstudio.errors import StudioError
from genstudio.files import store
from genstudio.files.pictures import decode_picture
from genstudio.hardware import pick_device
from genstudio.models.convnet import ConvNet
from genstudio.models.pixels import LUMA, from_image, to_bytes, to_float, to_image
from genstudio.models.quantizers import Quantized, Quantizer, build_quantizer
from genstudio.models.tokenizer_config import TokenizerSpec

LAPLACE_MARGIN = 0.1  # the logit-Laplace density lives on (0, 1), so DALL-E keeps pixels this far from its ends
CHUNK_PIXELS = 2**18  # of one clip, encoded or decoded at a time

Frames = TypeVar("Frames", int, np.ndarray)


def shape_and_colour(pixels: Tensor) -> list[Tensor]:
    """Luma with any alpha, and two channels of chroma."""
    red, green, blue = pixels[..., :3].split(1, -1)
    luma = LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue
    return [torch.cat([luma, pixels[..., 3:]], -1), torch.cat([blue - luma, red - luma], -1)]


class Tokenizer(nn.Module):
    hash: str  # of the folder that it was loaded from
    tile = 256  # the side, in codes, of the pieces in which a large picture is reconstructed

    def __init__(self, spec: TokenizerSpec) -> None:
        super().__init__()
        self.spec, self.config = spec, spec.model
        config, area = spec.model, spec.model.stride**2 * spec.model.time_stride
        self.stride, causal = config.stride, config.time_stride > 1
        self.reach = 2 * (config.encoder_blocks + config.decoder_blocks)  # in codes, from pixels to pixels
        self.quantizers: list[Quantizer] = nn.ModuleList(map(build_quantizer, config.quantizers))  # type: ignore[assignment]
        first, last, width = self.quantizers[0].input_dim, self.quantizers[-1].input_dim, config.encoder_width
        planes = [(config.channels - 2, width, first * (config.parts - 1)), (2, width // 2, last)]
        self.encoders = nn.ModuleList(
            ConvNet(area * channels, wide, config.encoder_blocks, outputs, causal)
            for channels, wide, outputs in (planes if config.parts > 1 else [(config.channels, width, first)])
        )
        outputs = area * config.channels * (2 if config.output == "logit-laplace" else 1)
        inputs = sum(codebook.shape[1] for codebook in self.codebooks)
        self.decoder = ConvNet(inputs, config.decoder_width, config.decoder_blocks, outputs, causal)

    @classmethod
    def load(cls, name: str | Path | None = None, device: str | None = None) -> "Tokenizer":
        """From a tokenizer's or a generator's folder, or a hub id. With no name, the starter's."""
        folder = store.find_part(name, "tokenizer")
        from genstudio.models.imported import ImportedTokenizer  # which builds on this module

        spec = store.read_spec(folder, "tokenizer", TokenizerSpec)
        tokenizer = ImportedTokenizer(spec) if spec.imported else cls(spec)
        store.load_weights(tokenizer, folder)
        tokenizer.hash = store.model_hash(folder)
        return tokenizer.to(pick_device(device)).eval().requires_grad_(False)

    @property
    def codebooks(self) -> list[Tensor]:
        """For each part, the vector of every code: [K, d]."""
        return [quantizer.codebook for quantizer in self.quantizers]

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def code_frames(self, frames: Frames) -> Frames:
        """How many frames of codes it takes to hold so many frames."""
        return 1 - (1 - frames) // self.config.time_stride

    def pixel_frames(self, frames: int) -> int:
        """How many frames so many frames of codes hold."""
        return 1 + (frames - 1) * self.config.time_stride

    def forward(self, pixels: Tensor, temperature: Tensor | float = 1.0) -> tuple[Tensor, list[Quantized]]:
        """The training pass: the decoder's raw output, and what each quantizer made of its part."""
        parts = self._quantize(self.grouped(pixels), temperature)
        output = self._render(torch.cat([part.vectors for part in parts], -1)).flatten(1, 2)
        return output[:, self.config.time_stride - 1 :][:, : pixels.shape[1]], parts

    @torch.no_grad()
    def encode(self, pixels: Tensor) -> Tensor:
        """Pixels [B, T, H, W, C], as bytes or floats in -1..1, to codes [B, code_frames(T), H/stride, W/stride, P]."""
        channels, stride = self.config.channels, self.stride
        if pixels.ndim != 5 or pixels.shape[-1] != channels:
            raise StudioError(f"pixels must be [batch, frames, height, width, {channels}], not {list(pixels.shape)}")
        if pixels.dtype != torch.uint8 and not (pixels.is_floating_point() and pixels.abs().max() <= 2):
            raise StudioError("pixels must be uint8, or floats from -1 to 1")
        height, width = pixels.shape[2:4]
        if height % stride or width % stride:
            raise StudioError(f"the tokenizer's stride, {stride}, does not divide a picture of {width}×{height}")

        def work(groups: Tensor) -> Tensor:
            return self._codes(to_float(groups.to(self.device)))

        return torch.cat([*self._in_chunks(work, self.grouped(pixels), height * width, self.config.encoder_blocks)], 1)

    @torch.no_grad()
    def decode(self, codes: Tensor, as_bytes: bool = False) -> Tensor:
        """Codes [B, T, h, w, P] to pixels [B, pixel_frames(T), H, W, C], in -1..1 or as bytes on the CPU."""
        if codes.ndim != 5 or codes.shape[-1] != self.config.parts or codes.is_floating_point():
            wanted = f"integers of [batch, frames, rows, columns, {self.config.parts}]"
            raise StudioError(f"codes must be {wanted}, not {codes.dtype} of {list(codes.shape)}")
        for codebook, part in zip(self.codebooks, codes.unbind(-1), strict=True):
            if part.min() < 0 or part.max() >= len(codebook):
                raise StudioError(f"a code lies outside this tokenizer's 0 to {len(codebook) - 1}")

        def work(some: Tensor) -> Tensor:
            parts = zip(self.codebooks, some.to(self.device).long().unbind(-1), strict=True)
            pixels = self.to_pixels(self._render(torch.cat([codebook[part] for codebook, part in parts], -1)))
            return to_bytes(pixels).cpu() if as_bytes else pixels.clamp(-1, 1)

        area = codes.shape[2] * codes.shape[3] * self.stride**2
        groups = torch.cat([*self._in_chunks(work, codes, area, self.config.decoder_blocks)], 1)
        return groups.flatten(1, 2)[:, self.config.time_stride - 1 :]

    def round_trip(self, pixels: Tensor) -> Tensor:
        """Pixels through codes and back, as bytes on the CPU."""
        return self.decode(self.encode(pixels), as_bytes=True)[:, : pixels.shape[1]]

    def reconstruct(self, image: Image.Image) -> Image.Image:
        """A picture of any size, through codes and back, at the same size."""
        return to_image(self.reconstruct_clip(from_image(decode_picture(image, self.config.channels))))

    def reconstruct_clip(self, clip: Tensor) -> Tensor:
        """The same for bytes [T, H, W, C]. Large frames go in overlapping tiles."""
        _, height, width, _ = clip.shape
        rows, columns = (torch.arange(side + -side % self.stride).clamp(max=side - 1) for side in (height, width))
        tile, reach = self.tile * self.stride, self.reach * self.stride
        result = torch.empty_like(clip)
        for top in range(0, height, tile):
            for left in range(0, width, tile):
                y, x = max(0, top - reach), max(0, left - reach)
                piece = clip[:, rows[y : top + tile + reach, None], columns[x : left + tile + reach]]
                piece = self.round_trip(piece[None])[0, :, top - y : height - y, left - x : width - x]
                result[:, top : top + tile, left : left + tile] = piece[:, :tile, :tile]
        return result

    def to_pixels(self, output: Tensor) -> Tensor:
        """The decoder's raw output as pixels, not yet clamped."""
        if self.config.output == "linear":
            return output
        return (2 * output[..., : self.config.channels].sigmoid() - 1) / (1 - 2 * LAPLACE_MARGIN)

    def grouped(self, pixels: Tensor) -> Tensor:
        """[B, T, time stride, H, W, C]. The first frame fills a group by itself, and the last fills up its own."""
        size, frames = self.config.time_stride, pixels.shape[1]
        if size == 1:
            return pixels[:, :, None]
        return pixels[
            :, torch.arange(1 - size, self.pixel_frames(self.code_frames(frames))).clamp(0, frames - 1)
        ].unflatten(1, (-1, size))

    def _in_chunks(self, work: Callable[[Tensor], Tensor], frames: Tensor, area: int, blocks: int) -> Iterator[Tensor]:
        """`work` on a few frames of codes at a time, each time with the earlier ones that its blocks reach back to."""
        reach = blocks * (self.config.time_stride > 1)
        size = max(1, 4 * reach, CHUNK_PIXELS // (area * self.config.time_stride))
        for start in range(0, frames.shape[1], size):
            yield work(frames[:, max(0, start - reach) : start + size])[:, min(start, reach) :]

    def _codes(self, groups: Tensor) -> Tensor:
        return torch.stack([part.codes for part in self._quantize(groups, 1.0)], -1)

    def _quantize(self, groups: Tensor, temperature: Tensor | float) -> list[Quantized]:
        planes = [groups] if self.config.parts == 1 else shape_and_colour(groups)
        latents, parts, sizes = [], [], {"i": self.stride, "j": self.stride}
        for plane, encoder in zip(planes, self.encoders, strict=True):
            latents.append(encoder(rearrange(plane, "b t k (h i) (w j) c -> b t h w (k i j c)", **sizes)))
        shares = torch.cat(latents, -1).split([quantizer.input_dim for quantizer in self.quantizers], -1)
        for z, quantizer in zip(shares, self.quantizers, strict=True):
            with torch.autocast(z.device.type, enabled=False):  # half precision would merge neighbouring codes
                vectors, codes, penalty = quantizer(z.flatten(0, 1).flatten(1, 2), temperature)
            parts.append(Quantized(vectors.reshape(*z.shape[:4], -1), codes.reshape(z.shape[:4]), penalty))
        return parts

    def _render(self, vectors: Tensor) -> Tensor:
        """Groups of frames."""
        sizes = {"k": self.config.time_stride, "i": self.stride, "j": self.stride}
        return rearrange(self.decoder(vectors), "b t h w (k i j c) -> b t k (h i) (w j) c", **sizes)
