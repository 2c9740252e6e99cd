"""The four ways to turn vectors into codes. Each has a `codebook` [K, d], from which codes are decoded."""

import math
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

import msgspec
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from genstudio.config import Config

MAX_CODES = 2**18
LOGIT_GAIN = 8  # or the Gumbel noise drowns a young encoder, and the decoder learns to ignore the codes


class QuantizerConfig(Config, frozen=True):
    kind: Literal["fsq", "vq", "lfq", "gumbel"] = "fsq"
    levels: tuple[Annotated[int, msgspec.Meta(ge=3)], ...] = (8, 5, 5, 5)  # for fsq
    codes: Annotated[int, msgspec.Meta(ge=2)] = 1024  # for the others
    dim: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 8  # for vq and gumbel

    def __post_init__(self) -> None:
        if not 2 <= self.size <= MAX_CODES:
            raise ValueError(f"a codebook has 2 to {MAX_CODES} codes, not {self.size}")
        if self.kind == "lfq" and self.codes.bit_count() != 1:
            raise ValueError(f"lfq needs a power of two for codes, not {self.codes}")

    @property
    def size(self) -> int:
        return math.prod(self.levels) if self.kind == "fsq" else self.codes


class Quantized(NamedTuple):
    vectors: Tensor  # [B, N, d], with a gradient that reaches the input
    codes: Tensor  # [B, N]
    penalty: Tensor  # the quantizer's own loss: commitment, entropy or KL


class Quantizer(nn.Module):
    """Called with fp32 vectors [B, N, `input_dim`] and a temperature, which only Gumbel uses."""

    codebook: Tensor
    input_dim: int


class Lattice(Quantizer):
    """A quantizer that learns nothing."""

    def __init__(self, codebook: Tensor) -> None:
        super().__init__()
        self.register_buffer("codebook", codebook, persistent=False)
        self.input_dim = codebook.shape[1]


class FSQ(Lattice):
    """Finite scalar quantization (Mentzer et al., 2023): round each of a few bounded channels.

    It gives the codes of vector-quantize-pytorch's, whose import would add over a second to every edit.
    """

    def __init__(self, config: QuantizerConfig) -> None:
        self.levels = config.levels
        levels = torch.tensor(config.levels)
        digits = torch.arange(config.size)[:, None] // (levels.cumprod(0) // levels) % levels
        super().__init__(digits / (levels // 2) - 1)

    def forward(self, z: Tensor, temperature: Tensor | float) -> Quantized:
        levels = torch.tensor(self.levels, device=z.device)
        reach, offset, middle = (levels - 1) * 1.001 / 2, 0.5 * (levels % 2 == 0), levels // 2
        bounded = (z.float() + (offset / reach).atanh()).tanh() * reach - offset
        digits = bounded.round().long() + middle
        vectors = (bounded + (bounded.round() - bounded).detach()) / middle
        return Quantized(vectors, (digits * (levels.cumprod(0) // levels)).sum(-1), z.new_zeros(()))


class LFQ(Lattice):
    """Lookup-free quantization (MAGVIT-v2): one sign for each bit of the code."""

    def __init__(self, config: QuantizerConfig) -> None:
        bits = torch.arange(config.codes)[:, None] >> torch.arange(config.codes.bit_length() - 1).flip(0) & 1
        super().__init__(bits * 2.0 - 1)

    @cached_property
    def library(self) -> nn.Module:
        import vector_quantize_pytorch

        return vector_quantize_pytorch.LFQ(
            codebook_size=len(self.codebook), entropy_loss_weight=0.1, commitment_loss_weight=0.25
        ).to(self.codebook.device)

    def forward(self, z: Tensor, temperature: Tensor | float) -> Quantized:
        vectors, codes, penalty = self.library.train(self.training)(z, inv_temperature=1.0)
        return Quantized(vectors, codes.long(), penalty)


class VQ(Quantizer):
    """The nearest entry of a codebook that follows its inputs by moving averages (VQ-VAE)."""

    def __init__(self, config: QuantizerConfig) -> None:
        import vector_quantize_pytorch

        super().__init__()
        self.input_dim = config.dim
        self.library = vector_quantize_pytorch.VectorQuantize(
            config.dim, config.codes, decay=0.9, use_cosine_sim=True, threshold_ema_dead_code=0.05
        )

    @property
    def codebook(self) -> Tensor:  # type: ignore[override]
        return self.library.codebook

    def forward(self, z: Tensor, temperature: Tensor | float) -> Quantized:
        vectors, codes, penalty = self.library(z)
        return Quantized(vectors, codes, penalty.sum())


class Gumbel(Quantizer):
    """DALL-E's dVAE (section 2.1): the input is logits, and training relaxes the choice with a Gumbel-softmax."""

    def __init__(self, config: QuantizerConfig) -> None:
        super().__init__()
        self.input_dim = config.codes
        self.embed_codebook = nn.Parameter(torch.randn(config.codes, config.dim))

    @property
    def codebook(self) -> Tensor:  # type: ignore[override]
        return self.embed_codebook

    def forward(self, z: Tensor, temperature: Tensor | float) -> Quantized:
        z = z * LOGIT_GAIN
        codes = z.argmax(-1)
        if not self.training:
            return Quantized(self.codebook[codes], codes, kl_from_uniform(z))
        noisy = z - (-torch.rand_like(z).clamp_min(1e-20).log()).log()
        return Quantized((noisy / temperature).softmax(-1) @ self.codebook.float(), codes, kl_from_uniform(z))


def kl_from_uniform(logits: Tensor) -> Tensor:
    """KL(q ‖ uniform) in nats, as a mean over positions."""
    log_q = F.log_softmax(logits, -1)
    return (log_q.exp() * (log_q + math.log(logits.shape[-1]))).sum(-1).mean()


def build_quantizer(config: QuantizerConfig) -> Quantizer:
    return {"fsq": FSQ, "vq": VQ, "lfq": LFQ, "gumbel": Gumbel}[config.kind](config)
