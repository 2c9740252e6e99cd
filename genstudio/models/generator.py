"""The generator: a decoder-only transformer over one stream of text and codes.

A slot's input is built from its neighbours that earlier steps drew, and it predicts its own code, one part after
another. `forward` does so for a whole stream; the sampler calls the same pieces a step at a time.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from genstudio.attention.layout import PREVIOUS_FRAME, SAME_FRAME, Layout, layout_of
from genstudio.attention.order import Grid, Order
from genstudio.attention.patterns import Pattern, PatternName, ScheduleName, layer_patterns
from genstudio.config import Config, Count, Depth, Side, Width
from genstudio.files import store
from genstudio.models.stream import Plan, WholeStream
from genstudio.models.transformer import Rotation, Transformer, check_heads, norm, rotary, squared_relu
from genstudio.models.vocabulary import PAD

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
    frames: Side = 1
    schedule: ScheduleName | tuple[PatternName, ...] = "dalle"
    conv_size: Side = 11
    nearby_size: tuple[Side, Side, Side] = (3, 3, 3)
    order: Literal["wavefront", "raster"] = "wavefront"
    row_lag: Side = 2
    frame_lag: Count | None = None

    def __post_init__(self) -> None:
        check_heads(self.width, self.heads)
        if not self.schedule:
            raise ValueError("schedule names no pattern")
        if not all(size % 2 for size in (self.conv_size, *self.nearby_size)):
            raise ValueError("conv_size and nearby_size must be odd, so that they have a centre")

    def patterns(self) -> list[Pattern]:
        return [Pattern(name, self.conv_size, self.nearby_size) for name in layer_patterns(self.schedule, self.layers)]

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

    def __post_init__(self) -> None:
        if self.model.frames * self.rows * self.columns > MAX_SLOTS:
            raise ValueError(f"a generator draws at most {MAX_SLOTS} codes at a time")


class Text(NamedTuple):
    inputs: Tensor  # [B, L, D]
    bias: Tensor  # [B, L]: -inf where slots must not look
    pooled: Tensor  # [B, 1, D]: added to every slot


class CodePart(nn.Module):
    """The embedding and the logits of one part of a code.

    Both have a share that comes from the tokenizer's vector for the code, so that what is learned about a code
    carries over to those that look like it.
    """

    codebook: Tensor

    def __init__(self, size: int, dim: int, config: GeneratorConfig, earlier_width: int) -> None:
        super().__init__()
        self.size, self.width = size, config.code_width + dim
        self.register_buffer("codebook", torch.zeros(size + 1, dim))  # the last row stands for "no code here"
        self.embed = nn.Embedding(size + 1, config.code_width)
        self.given = nn.Linear(config.width + earlier_width, config.width) if earlier_width else None
        self.unembed = nn.Linear(config.width, size)
        self.unembed_vector = nn.Linear(config.width, 2 * dim, bias=False)
        nn.init.normal_(self.embed.weight, std=0.3)
        nn.init.zeros_(self.unembed.weight)

    def describe(self, codes: Tensor) -> Tensor:
        return torch.cat([self.embed(codes), F.embedding(codes, self.codebook)], -1)

    def forward(self, hidden: Tensor, earlier: Sequence[Tensor]) -> Tensor:
        """Logits [..., K], given the descriptions of the earlier parts at the same position."""
        if self.given is not None:
            hidden = norm(hidden + squared_relu(self.given(torch.cat([hidden, *earlier], -1))))
        vectors = self.codebook[:-1]  # logits that are quadratic in them make a Gaussian over the codebook
        return self.unembed(hidden) + F.linear(self.unembed_vector(hidden), torch.cat([vectors, vectors.square()], -1))


class Generator(nn.Module):
    def __init__(self, spec: GeneratorSpec) -> None:
        super().__init__()
        self.spec, self.config = spec, spec.model
        config, width = spec.model, spec.model.width
        self.patterns = config.patterns()
        self.neighbours = len(SAME_FRAME) + (len(PREVIOUS_FRAME) if config.frames > 1 else 0)
        self.parts: list[CodePart] = nn.ModuleList()  # type: ignore[assignment]
        for size, dim in spec.codebooks:
            self.parts.append(CodePart(size, dim, config, sum(part.width for part in self.parts)))
        self.embed_text = nn.Embedding(spec.vocabulary_size, width)
        self.embed_text_place = nn.Parameter(0.1 * torch.randn(1 + config.text_length, width))
        self.embed_place = nn.Parameter(0.3 * torch.randn(spec.rows, spec.columns, width))
        self.surroundings = nn.Linear(self.neighbours * sum(part.width for part in self.parts), width)
        self.transformer = Transformer(width, config.layers, config.heads, config.mlp_ratio)
        if config.padding == "learned":
            self.embed_padding = nn.Parameter(0.5 * torch.randn(1 + config.text_length, width))
        if config.predict_text:
            self.unembed_text = nn.Linear(width, spec.vocabulary_size)
        nn.init.normal_(self.embed_text.weight, std=0.5)

    @classmethod
    def load(cls, folder: Path) -> "Generator":
        generator = cls(store.read_spec(folder, "generator", GeneratorSpec))
        store.load_weights(generator, folder)
        return generator.eval()

    def adopt(self, codebooks: Sequence[Tensor]) -> None:
        """Take the tokenizer's code vectors, before training."""
        for part, codebook in zip(self.parts, codebooks, strict=True):
            centred = codebook.detach() - codebook.detach().mean(0)
            part.codebook[:-1] = centred / centred.square().mean().sqrt()

    def layout(self) -> Layout:
        grid = Grid(self.config.frames, self.spec.rows, self.spec.columns)
        return layout_of(grid, self.config.order_on(grid), self.embed_place.device)

    def plan(self) -> Plan:
        return Plan(self.layout(), self.patterns)

    def rotation(self, positions: Tensor) -> Rotation:
        return rotary(positions, self.config.width // self.config.heads)

    def read_text(self, ids: Tensor) -> Text:
        """`ids` [B, L] may stop short of the full length only where padding is masked."""
        real = (ids != PAD)[..., None]
        words = self.embed_text(ids).float()
        pooled = (words * real).sum(1, keepdim=True) / real.sum(1, keepdim=True).sqrt()
        if self.config.padding == "learned":
            words, real = words.where(real, self.embed_padding), torch.ones_like(real)
        return Text(words + self.embed_text_place[: ids.shape[1]], torch.where(real[..., 0], 0.0, -torch.inf), pooled)

    def blank_codes(self, batch: int, slots: int) -> Tensor:
        """[B, slots, P], all standing for "no code here"."""
        return torch.tensor([part.size for part in self.parts], device=self.embed_place.device).repeat(batch, slots, 1)

    def describe(self, codes: Tensor) -> list[Tensor]:
        """The embedding of each part of `codes` [..., P]."""
        return [part.describe(code) for part, code in zip(self.parts, codes.unbind(-1), strict=True)]

    def slot_inputs(self, described: Tensor, layout: Layout, start: int, stop: int) -> Tensor:
        """Inputs [B, stop - start, D], from every slot's description and a blank one after them: [B, N + 1, E]."""
        near = described.index_select(1, layout.neighbours[start:stop, : self.neighbours].flatten())
        _, y, x = layout.positions[start:stop].unbind(-1)
        return self.surroundings(near.view(len(near), stop - start, -1)).float() + self.embed_place[y, x]

    def forward(
        self, ids: Tensor, codes: Tensor, plan: Plan, withheld: Tensor | None = None
    ) -> tuple[list[Tensor], Tensor | None]:
        """Each part's logits [B, N, K] for `codes` [B, N, P] in slot order, and the text's [B, L, V] if predicted.

        Slots marked in `withheld` [B, N] look blank to their neighbours.
        """
        text, length, layout = self.read_text(ids), ids.shape[1], plan.layout
        described = self.describe(torch.cat([codes, self.blank_codes(len(codes), 1)], 1))
        visible = torch.cat(described, -1)
        if withheld is not None:
            visible = visible[:, -1:].where(F.pad(withheld, (0, 1))[..., None], visible)
        slots = self.slot_inputs(visible, layout, 0, layout.size) + text.pooled
        rotation = self.rotation(F.pad(layout.positions, (0, 0, length, 0)))
        hidden = self.transformer(torch.cat([text.inputs, slots], 1), WholeStream(plan, text.bias), rotation)
        logits = [
            part(hidden[:, length:], [earlier[:, :-1] for earlier in described[:index]])
            for index, part in enumerate(self.parts)
        ]
        return logits, self.unembed_text(hidden[:, :length]) if self.config.predict_text else None
