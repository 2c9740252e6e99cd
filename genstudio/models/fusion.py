"""The critic's network: one transformer that reads a picture's tokens and a text together.

Everything sees a row's `prefix` of text. The rest is causal, and hidden from the picture, as in SimVLM.
So one network matches and fills in words, with all the text as prefix, and writes, with only a question or nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from genstudio.models.critic_config import CriticConfig, CriticSpec
from genstudio.models.eyes import THUMBNAIL, Eyes, View
from genstudio.models.stream import attention
from genstudio.models.transformer import Block, norm
from genstudio.models.vocabulary import PAD, START

# Ids from the end of the embedding. A text to judge begins with READ, and one to write with START. PAD ends it.
READ, MASK, ANSWER = -1, -2, -3


class Sight(NamedTuple):
    tokens: Tensor  # [B, T·n, D]
    present: Tensor  # [B, T·n]

    def of(self, rows: Sequence[int] | Tensor) -> "Sight":
        return Sight(self.tokens[rows], self.present[rows])


class Layer(nn.Module):
    """A block for each stream, with one attention over them all."""

    def __init__(self, config: CriticConfig) -> None:
        super().__init__()
        blocks = (Block(config.width, config.heads, config.mlp_ratio) for _ in range(1 + (config.fusion == "dual")))
        self.blocks: list[Block] = nn.ModuleList(blocks)  # type: ignore[assignment]

    def forward(self, streams: list[Tensor], bias: Tensor) -> list[Tensor]:
        projected = [block.project(stream, None) for block, stream in zip(self.blocks, streams, strict=True)]
        q, k, v = (torch.cat(each, 2) if len(each) > 1 else each[0] for each in zip(*projected, strict=True))
        attended = attention(q, k, v, bias).split([stream.shape[1] for stream in streams], 2)
        return [block.finish(*pair) for block, *pair in zip(self.blocks, streams, attended, strict=True)]


class Fusion(nn.Module):
    def __init__(self, spec: CriticSpec) -> None:
        super().__init__()
        self.spec, self.config, width = spec, spec.model, spec.model.width
        self.eyes = Eyes(spec)
        self.embed_text = nn.Embedding(spec.vocabulary_size - ANSWER, width)  # it gives the words' logits too
        self.embed_text_place = nn.Parameter(0.3 * torch.randn(1 + self.config.text_length, width))
        self.embed_time = nn.Parameter(0.5 * torch.randn(spec.frames, width))
        self.layers = nn.ModuleList(Layer(self.config) for _ in range(self.config.layers))
        nn.init.normal_(self.embed_text.weight, std=0.5)
        contents = sum(size for size, _ in spec.codebooks) or 3 * THUMBNAIL**2
        self.unembed = nn.ModuleDict(
            {
                skill: nn.Linear(width, outputs)
                for skill, outputs in (("matching", 1), ("pictures", contents), ("order", spec.frames))
                if skill in spec.learned
            }
        )

    def see(self, view: View, hidden: Tensor | None = None, timed: bool = True) -> Sight:
        tokens, boxes = self.eyes(view, hidden), self.eyes.boxes(view)
        if self.config.input == "regions" and self.config.tags:
            tags = (self.embed_text(view.tags) * (view.tags != PAD)[..., None]).sum(2)[:, None]
            tokens = tokens + (tags if hidden is None else tags * ~hidden[..., None])
        tokens = tokens + timed * self.embed_time[: tokens.shape[1], None]
        return Sight(tokens.flatten(1, 2), (boxes[..., 2] > 0).repeat(1, tokens.shape[1]))

    def forward(self, sight: Sight, ids: Tensor, prefix: Tensor) -> tuple[Tensor, Tensor]:
        """The hidden states of the picture and of the text, for ids [B, L] and the length [B] of each prefix."""
        count, length = sight.tokens.shape[1], ids.shape[1]
        text = self.embed_text(ids % self.embed_text.num_embeddings) + self.embed_text_place[:length]
        places = torch.arange(-count, length, device=ids.device)
        seen = (places < prefix[:, None, None]) | (places <= places[:, None])
        seen = seen & torch.cat([sight.present, ids != PAD], 1)[:, None]
        across = (places < 0) != (places[:, None] < 0)
        if self.config.fusion == "dual":
            streams, masks = [sight.tokens, text], [seen & ~across, seen & across]
        else:
            streams, masks = [torch.cat([sight.tokens, text], 1)], [seen]
        biases = [torch.where(mask, 0.0, -torch.inf)[:, None] for mask in masks]
        for number, layer in enumerate(self.layers):
            streams = layer(streams, biases[number % len(biases)])
        picture, text = norm(torch.cat(streams, 1)).split([count, length], 1)
        return picture, text

    def word_logits(self, hidden: Tensor) -> Tensor:
        return F.linear(hidden * 2 * self.config.width**-0.5, self.embed_text.weight[:ANSWER]).float()

    def match_logits(self, text: Tensor) -> Tensor:
        return self.unembed["matching"](text[:, 0])[:, 0].float()


def opening(question: Sequence[int] | None, limit: int) -> list[int]:
    """The prefix after which a caption or an answer is written, with room left for that in `limit` ids."""
    return [START] if question is None else [START, *question[: max(1, limit - 4)], ANSWER]
