"""The small CLIP that the project trains: a convolutional picture tower and a transformer text tower."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from genstudio.config import Config, Count, Depth, Width
from genstudio.files import store
from genstudio.models.convnet import halving
from genstudio.models.pixels import to_float, without_alpha
from genstudio.models.stream import attention
from genstudio.models.transformer import Transformer, check_heads, norm
from genstudio.models.vocabulary import PAD, Vocabulary


class ScorerConfig(Config, frozen=True):
    size: Annotated[int, msgspec.Meta(ge=32, le=1024, multiple_of=32)] = 64  # pictures are scaled to this square
    picture_width: Width = 32  # at a quarter of the resolution; it doubles twice
    width: Width = 96  # of the text tower and the shared space
    layers: Depth = 1
    heads: Depth = 2
    text_length: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 32
    max_vocabulary: Annotated[int, msgspec.Meta(ge=258, le=2**20)] = 8192

    def __post_init__(self) -> None:
        check_heads(self.width, self.heads)


class ScorerSpec(Config, frozen=True):
    """A scorer's `config.json`."""

    model: ScorerConfig
    vocabulary_size: Count


class Clip(nn.Module):
    def __init__(self, spec: ScorerSpec) -> None:
        super().__init__()
        self.spec, self.config = spec, spec.model
        config, base = spec.model, spec.model.picture_width
        self.embed_patches = nn.Conv2d(3, base, 4, 4)
        self.tower = nn.Sequential(nn.SiLU(), *halving(base, 2 * base), *halving(2 * base, 4 * base))
        self.picture_out = nn.Linear(4 * 4 * base, config.width, bias=False)
        self.embed_text = nn.Embedding(spec.vocabulary_size, config.width)
        self.embed_text_place = nn.Parameter(0.1 * torch.randn(1 + config.text_length, config.width))
        self.transformer = Transformer(config.width, config.layers, config.heads, 4)
        self.text_out = nn.Linear(config.width, config.width, bias=False)
        self.log_scale = nn.Parameter(torch.tensor([math.log(1 / 0.07)]))
        for layer in self.tower:
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
        nn.init.normal_(self.embed_text.weight, std=0.5)

    def forward(self, pixels: Tensor, ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The vectors of both, and the learned scale of their logits."""
        return self.picture_vectors(pixels), self.text_vectors(ids), self.log_scale.exp().clamp(max=100)

    def picture_vectors(self, pixels: Tensor) -> Tensor:
        """Unit vectors [B, D] for floats [B, T, H, W, C]. A clip is the mean of its frames."""
        frames = without_alpha(pixels).flatten(0, 1).permute(0, 3, 1, 2)
        if frames.shape[2:] != (self.config.size,) * 2:
            frames = F.interpolate(frames, self.config.size, mode="bilinear", antialias=True)
        features = self.tower(self.embed_patches(frames.to(self.embed_patches.weight.dtype)))
        vectors = self.picture_out(norm(F.avg_pool2d(features, self.config.size // 32).flatten(1)))  # by quadrant
        return F.normalize(vectors.float(), dim=-1).unflatten(0, pixels.shape[:2]).mean(1)

    def text_vectors(self, ids: Tensor) -> Tensor:
        """Unit vectors [B, D] for ids [B, L]."""
        real = ids != PAD
        bias = torch.where(real, 0.0, -torch.inf)[:, None, None]
        inputs = self.embed_text(ids) + self.embed_text_place[: ids.shape[1]]
        hidden = self.transformer(inputs, lambda _, q, k, v: attention(q, k, v, bias))
        return F.normalize(self.text_out(norm((hidden * real[..., None]).sum(1))).float(), dim=-1)


class Scorer:
    """A trained `Clip` with its vocabulary."""

    def __init__(self, clip: Clip, vocabulary: Vocabulary, name: str) -> None:
        self.clip, self.vocabulary, self.name = clip, vocabulary, name

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "Scorer":
        clip = Clip(store.read_spec(folder, "scorer", ScorerSpec))
        store.load_weights(clip, folder)
        return cls(clip.to(device).eval(), Vocabulary.load(folder), f"genstudio scorer {store.model_hash(folder)}")

    @torch.no_grad()
    def picture_vectors(self, pixels: Tensor) -> Tensor:
        return self.clip.picture_vectors(to_float(pixels.to(self.clip.log_scale.device))).cpu()

    @torch.no_grad()
    def text_vectors(self, texts: Sequence[str]) -> Tensor:
        ids = self.vocabulary.encode(texts, self.clip.config.text_length)
        return self.clip.text_vectors(ids.to(self.clip.log_scale.device)).cpu()
