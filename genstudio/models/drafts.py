"""Drafts: what a generator remembers of each thing, and where a prompt puts it.

A transformer needs hundreds of passes to learn a picture by heart, as all its weights share the work. So each look of a
glossary has an embedding of its own with a vector for every position, at full size and at half, which a few passes
fill. A small transformer reads the prompt and points each of ten windows at one of its things, or at none. Every slot's
input gets the vector that lands on it. All of it is learned from the codes' loss alone.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from genstudio.models.stream import attention
from genstudio.models.transformer import Transformer

MOST_THINGS = 4  # of one prompt
WIDTH, LAYERS, HEADS = 96, 2, 3  # of the transformer that points
NOTES = 32  # the width of what a window tells its slots beside the draft, such as a colour
POINTING = 0.3  # scales the pointer's logits, which would otherwise settle on "none" before any draft is of use


class Remembered(nn.Embedding):
    """A table of which a step touches few rows, so that an engine may update it sparsely."""

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)


class Drafter(nn.Module):
    def __init__(self, looks: int, rows: int, columns: int, channels: int, text_width: int) -> None:
        super().__init__()
        self.rows, self.columns, self.channels = rows, columns, channels
        # The windows are the whole picture, then nine of half its size, a quarter apart.
        self.corners = [(y * rows // 4, x * columns // 4) for y in range(3) for x in range(3)]
        self.embed_whole = Remembered(looks, rows * columns * channels)
        self.embed_half = Remembered(looks, rows // 2 * (columns // 2) * channels)
        self.embed_windows = nn.Parameter(0.5 * torch.randn(1 + len(self.corners), WIDTH))
        self.read = nn.Linear(text_width, WIDTH, bias=False)
        self.transformer = Transformer(WIDTH, LAYERS, HEADS, 4)
        self.point = nn.Linear(WIDTH, WIDTH, bias=False)
        self.notes = nn.Linear(WIDTH, NOTES, bias=False)
        self.width = channels + NOTES

    def forward(self, text: Tensor, bias: Tensor, looks: Tensor) -> Tensor:
        """[B, h, w, width], for the text's inputs [B, L, D], its bias, and each id's look (negative if none)."""
        windows, places = len(self.embed_windows), (looks < 0).byte().argsort(stable=True)[:, :MOST_THINGS]
        stream = torch.cat([self.embed_windows.expand(len(text), -1, -1), self.read(text)], 1)
        bias, looks = F.pad(bias, (windows, 0))[:, None, None], looks.gather(1, places)
        hidden = self.transformer(stream, lambda _, q, k, v: attention(q, k, v, bias))
        asking, words = hidden[:, :windows], hidden[:, windows:].take_along_dim(places[..., None], 1)
        logits = (self.point(asking) @ words.mT).float() * POINTING * WIDTH**-0.5
        shares = F.pad(logits.masked_fill(looks[:, None] < 0, -torch.inf), (0, 1)).softmax(-1)[..., :-1]
        notes = self.notes(asking).float()
        whole = self._filled(self.embed_whole, looks, shares[:, :1], notes[:, :1], 1)[:, 0]
        notes = notes[:, 1:] * shares[:, 1:].sum(-1, keepdim=True)
        for (y, x), half in zip(
            self.corners, self._filled(self.embed_half, looks, shares[:, 1:], notes, 2).unbind(1), strict=True
        ):
            whole[:, y : y + self.rows // 2, x : x + self.columns // 2] += half
        return whole

    def _filled(self, table: Remembered, looks: Tensor, shares: Tensor, notes: Tensor, shrink: int) -> Tensor:
        """Windows [B, W, h, w, width], each with its shares [B, W, things] of the drafts."""
        drafts = shares.new_zeros(*looks.shape, table.embedding_dim)
        drafts[looks >= 0] = table(looks[looks >= 0]).float()
        mixed = (shares @ drafts).float().unflatten(-1, (self.rows // shrink, self.columns // shrink, self.channels))
        return torch.cat([mixed, notes[:, :, None, None].expand(*mixed.shape[:-1], -1)], -1)
