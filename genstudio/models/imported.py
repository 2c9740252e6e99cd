"""A tokenizer with another program's network inside. It encodes and decodes like any other, but is not trained here."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from genstudio.errors import require
from genstudio.models.dvaes import DallePytorchDvae, OpenAIDvae
from genstudio.models.tokenizer import Tokenizer
from genstudio.models.tokenizer_config import Foreign, TokenizerSpec


class Conversion(NamedTuple):
    """What an importer makes of its source."""

    foreign: Foreign
    stride: int
    size: int
    weights: dict[str, Tensor]  # of the network


class Vqgan(nn.Module):
    """Around diffusers' `VQModel` or transformers' `JanusVQVAE`, whose parts have the same names."""

    def __init__(self, model: Any, choice: str) -> None:
        super().__init__()
        self.model, self.choice = model, choice
        if choice == "logits":
            self.logits = nn.Conv2d(model.quant_conv.out_channels, len(model.quantize.embedding.weight), 1)

    @property
    def codebook(self) -> Tensor:
        vectors = self.model.quantize.embedding.weight
        return F.normalize(vectors, dim=-1) if self.choice == "cosine" else vectors

    def codes(self, pixels: Tensor) -> Tensor:
        latents = self.model.quant_conv(self.model.encoder(pixels))
        if self.choice == "logits":
            return self.logits(latents).argmax(1)
        nearness = latents.movedim(1, -1) @ self.codebook.T
        return (nearness if self.choice == "cosine" else nearness - self.codebook.square().sum(1) / 2).argmax(-1)

    def pixels(self, vectors: Tensor) -> Tensor:
        spatial = getattr(self.model.config, "norm_type", None) == "spatial"  # MoVQ's decoder sees the codes again
        return self.model.decoder(self.model.post_quant_conv(vectors), *[vectors] * spatial)


def _build(foreign: Foreign) -> Any:
    if foreign.network != "vqgan":
        return {"openai": OpenAIDvae, "dalle-pytorch": DallePytorchDvae}[foreign.network](**foreign.options)
    require("diffusers", f"a tokenizer from {foreign.origin} needs")
    from diffusers import VQModel

    return Vqgan(VQModel.from_config(foreign.options), foreign.choice)


class ImportedTokenizer(Tokenizer):
    tile, reach = 32, 4  # these networks run at full resolution, and some attend across the whole picture

    def __init__(self, spec: TokenizerSpec, network: nn.Module | None = None) -> None:
        """`network` stands in for the one that the spec describes."""
        nn.Module.__init__(self)
        assert spec.imported
        self.spec, self.config, self.stride, self.foreign = spec, spec.model, spec.model.stride, spec.imported
        self.network: Any = network or _build(spec.imported)

    @property
    def codebooks(self) -> list[Tensor]:
        return [self.network.codebook]

    def _codes(self, groups: Tensor) -> Tensor:
        mean, spread = groups.new_tensor([self.foreign.mean, self.foreign.spread])
        frames = (((groups + 1) / 2 - mean) / spread).flatten(0, 2).movedim(-1, 1)
        return self.network.codes(frames).unflatten(0, groups.shape[:2])[..., None]

    def _render(self, vectors: Tensor) -> Tensor:
        mean, spread = vectors.new_tensor([self.foreign.mean, self.foreign.spread])
        frames = torch.cat([self.network.pixels(one) for one in vectors.flatten(0, 1).movedim(-1, 1).split(1)])
        return (2 * (frames.movedim(1, -1) * spread + mean) - 1).unflatten(0, (*vectors.shape[:2], 1))
