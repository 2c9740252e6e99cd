"""A picture as a critic's tokens: from patches (ViLT), from a tokenizer's codes (VideoBERT), or from boxes (UNITER)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from genstudio.models.convnet import halving
from genstudio.models.critic_config import CriticSpec
from genstudio.models.transformer import norm

THUMBNAIL = 4  # the side at which a hidden token's pixels are predicted
CROP = 2  # the side of a region, in tokens


class View(NamedTuple):
    cells: Tensor  # floats [B, T, H, W, 3], or codes [B, T, h, w, P]
    boxes: Tensor  # [B, R, 4]: left, top, right and bottom from 0 to 1, and all 0 where there is no region
    tags: Tensor  # ids [B, R, pieces]

    def of(self, rows: Sequence[int] | Tensor) -> "View":
        return View(*(each[rows] for each in self))


class Eyes(nn.Module):
    codebook: Tensor

    def __init__(self, spec: CriticSpec) -> None:
        super().__init__()
        self.spec, self.kind, config = spec, spec.model.input, spec.model
        widths = [config.picture_width * 2**stage for stage in range(config.halvings + 1)]
        if self.kind == "codes":
            self.register_buffer(
                "codebook", torch.zeros(len(spec.codebooks), *map(max, zip(*spec.codebooks, strict=True)))
            )
            self.embed_cells = nn.Conv2d(len(self.codebook) * self.codebook.shape[2], widths[0], 1)
        else:
            self.embed_cells = nn.Conv2d(3, widths[0], config.patch, config.patch)
        self.tower = nn.Sequential(*(layer for width in widths[:-1] for layer in halving(width, 2 * width)))
        self.out = nn.Linear(widths[-1] * (CROP**2 if self.kind == "regions" else 1), config.width, bias=False)
        self.embed_box = nn.Linear(4 * 9, config.width)
        self.embed_hidden = nn.Parameter(torch.zeros(config.width))
        for layer in (self.embed_cells, *self.tower):
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)

    def adopt(self, codebooks: Sequence[Tensor]) -> None:
        """Take the tokenizer's code vectors, before training."""
        for own, codebook in zip(self.codebook, codebooks, strict=True):
            own[: len(codebook), : codebook.shape[1]] = (codebook - codebook.mean(0)) / codebook.std()

    def boxes(self, view: View) -> Tensor:
        """Where each of a frame's tokens lies: [B, n, 4]."""
        if self.kind == "regions":
            return view.boxes
        rows, columns = self.spec.grid
        corners = torch.tensor([(x, y, x + 1, y + 1) for y in range(rows) for x in range(columns)])
        return (corners / torch.tensor([columns, rows] * 2)).to(view.boxes.device).expand(len(view.cells), -1, -1)

    def forward(self, view: View, hidden: Tensor | None = None) -> Tensor:
        """[B, T, n, D]. Nothing of the tokens marked in `hidden` [B, T, n] gets past the first layer."""
        features = self.embed_cells(self._inputs(view))
        if hidden is not None:
            blank = hidden.view(-1, 1, *((1, 1) if self.kind == "regions" else self.spec.grid))
            features = features * F.interpolate((~blank).float(), features.shape[2:]).to(features.dtype)
        features = self.tower(features).movedim(1, -1).reshape(*view.cells.shape[:2], -1, self.out.in_features)
        boxes = self.boxes(view)[:, None, :, :, None]
        turns = boxes * torch.pi * 2 ** torch.arange(4, device=boxes.device)
        tokens = self.out(norm(features)) + self.embed_box(torch.cat([boxes, turns.sin(), turns.cos()], -1).flatten(3))
        return tokens.float() if hidden is None else tokens + self.embed_hidden * hidden[..., None]

    def contents(self, view: View) -> Tensor:
        """What there is to predict of each token, [B, T·n, ...]: its middle code's parts, or else a thumbnail."""
        if self.kind == "codes":
            side = 2**self.spec.model.halvings
            return view.cells[:, :, side // 2 :: side, side // 2 :: side].flatten(1, 3).long()
        rows, columns = (1, 1) if self.kind == "regions" else self.spec.grid
        small = F.adaptive_avg_pool2d(self._inputs(view), (rows * THUMBNAIL, columns * THUMBNAIL))
        return F.pixel_unshuffle(small, THUMBNAIL).movedim(1, -1).reshape(len(view.cells), -1, 3 * THUMBNAIL**2)

    def _inputs(self, view: View) -> Tensor:
        """Channels first, with a row for each frame, or for each region of each frame."""
        cells = view.cells.flatten(0, 1)
        if self.kind == "codes":
            cells = self.codebook[torch.arange(len(self.codebook), device=cells.device), cells.long()].flatten(3)
        if self.kind != "regions":
            return cells.movedim(-1, 1)
        side, boxes = CROP * self.spec.cell, 2 * view.boxes.repeat_interleave(view.cells.shape[1], 0) - 1
        steps = (torch.arange(side, device=cells.device) + 0.5) / side
        points = boxes[:, :, None, None, :2].lerp(
            boxes[:, :, None, None, 2:], torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1)
        )
        crops = F.grid_sample(cells.movedim(-1, 1), points.flatten(1, 2), padding_mode="border", align_corners=False)
        return crops.movedim(1, -1).reshape(-1, side, side, 3).movedim(-1, 1)
