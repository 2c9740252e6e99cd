"""Training a tokenizer."""

import math
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from genstudio.data.dataset import Dataset
from genstudio.data.split import split
from genstudio.files import store
from genstudio.files.sheets import contact_sheet
from genstudio.models.pixels import to_float, to_image
from genstudio.models.tokenizer import LAPLACE_MARGIN, Tokenizer
from genstudio.models.tokenizer_config import TokenizerSpec
from genstudio.quality import measure_tokenizer
from genstudio.training.augment import flip_and_shift, recolour
from genstudio.training.batches import Draw
from genstudio.training.photo_losses import Adversary, Perceptual
from genstudio.training.recipes import TokenizerLoss, TokenizerRecipe
from genstudio.training.task import Objective, Task, Tensors

REVIEW_ROWS = 256
# Unbounded, the loss gains most from ever more certainty about flat backgrounds, and the rest is never learned.
MIN_LOG_SCALE = -1.0
# DALL-E's 8×8×3, which puts the KL on the scale of the pixel loss. A smaller stride's own count starves the codes.
VALUES_PER_CODE = 192


def gumbel_temperature(progress: float) -> float:
    """From 1 to 1/16 on a cosine (DALL-E, appendix A.2)."""
    return 1 / 16 + 15 / 16 * (1 + math.cos(math.pi * progress)) / 2


def logit_laplace_loss(output: Tensor, pixels: Tensor) -> Tensor:
    """DALL-E, appendix A.3. `output` holds each channel's μ, then each channel's ln b."""
    centre, log_scale = output.chunk(2, -1)
    x = (1 - 2 * LAPLACE_MARGIN) * (pixels + 1) / 2 + LAPLACE_MARGIN
    log_scale = log_scale.clamp_min(MIN_LOG_SCALE)
    return ((x.logit() - centre).abs() * (-log_scale).exp() + log_scale + (2 * x * (1 - x)).log()).mean()


class Reconstruction(Objective):
    model: Tokenizer

    def __init__(self, model: Tokenizer, weights: TokenizerLoss, adversary: Adversary | None) -> None:
        super().__init__(model)
        self.weights = weights
        # Not submodules: their weights are neither trained nor saved by this objective.
        self.perceptual = Perceptual(weights.perceptual_model) if weights.perceptual else None
        self.fooling_loss = adversary.fooling_loss if adversary else None

    def forward(self, batch: Tensors) -> Tensors:
        config, weights, pixels = self.model.config, self.weights, to_float(batch["pixels"])
        output, parts = self.model(pixels, batch["temperature"])
        made = self.model.to_pixels(output)
        # Overshooting pure white or black is no error, as the output is clamped. That keeps backgrounds clean.
        made = made.where(made * pixels.round().where(pixels.abs() > 0.999, 0) < 1, pixels)
        squared = F.mse_loss(made, pixels)
        if config.output == "logit-laplace":  # alone, it settles on median colours and stays there
            loss, per_nat = squared + weights.laplace * logit_laplace_loss(output, pixels), weights.laplace
        else:
            loss, per_nat = squared + weights.l1 * F.l1_loss(made, pixels), 0.01
        for part, quantizer in zip(parts, config.quantizers, strict=True):
            if quantizer.kind == "gumbel":
                loss = loss + batch["kl"] * per_nat * part.penalty / VALUES_PER_CODE
            else:
                loss = loss + weights.quantizer * part.penalty
        results = {"psnr": -10 * (squared / 4).clamp_min(1e-6).log10()}
        if self.perceptual is not None:
            results["perceptual"] = self.perceptual(made, pixels)
            loss = loss + weights.perceptual * results["perceptual"]
        if self.fooling_loss is not None:
            loss = loss + batch["adversarial"] * self.fooling_loss(made)
            results["made"] = made
        return {"loss": loss, **results}


class TokenizerTask(Task):
    kind = "tokenizer"

    def __init__(self, recipe: TokenizerRecipe, dataset: Dataset, device: torch.device) -> None:
        self.recipe, self.dataset, self.device = recipe, dataset, device
        self.split = split(dataset, recipe.data.held_out, captioned_only=False)
        self.spec = TokenizerSpec(recipe.model, (dataset.how.height, dataset.how.width))

    def objectives(self) -> dict[str, Objective]:
        adversary = Adversary(self.recipe.model.channels) if self.recipe.loss.adversarial else None
        model = Reconstruction(Tokenizer(self.spec), self.recipe.loss, adversary)
        return {"model": model, "adversary": adversary} if adversary else {"model": model}

    def batch(self, draw: Draw, progress: float) -> Tensors:
        loss = self.recipe.loss
        table, by_frame = self.dataset.pixels, self.recipe.model.time_stride == 1
        pixels = table.one_frame(draw.rows, draw.uniform("frame")) if by_frame else table[draw.rows]
        pixels = flip_and_shift(pixels, draw, loss.flip, loss.shift)
        return {
            "pixels": recolour(pixels, draw, loss.recolour),
            "temperature": torch.tensor(gumbel_temperature(progress)),
            "kl": torch.tensor(loss.kl * min(1.0, 10 * progress)),
            "adversarial": torch.tensor(loss.adversarial * (progress >= loss.adversarial_start)),
        }

    def export(self, folder: Path, weights: Tensors) -> None:
        store.save_model(folder, self.kind, self.spec, weights, self.recipe.train.half_weights)

    def review(self, folder: Path) -> tuple[dict[str, float], Image.Image]:
        tokenizer = Tokenizer.load(folder, str(self.device))
        held_out = len(self.split.held_out) > 0
        rows = np.random.default_rng(0).permutation(self.split.held_out if held_out else self.split.training)
        rows = rows[: max(8, REVIEW_ROWS // self.dataset.pixels.frames)]
        measured = measure_tokenizer(tokenizer, (chunk for _, chunk in self.dataset.pixels.chunks(rows)))
        before = self.dataset.pixels[self.preview_rows(16)]
        after = tokenizer.round_trip(before)
        pairs = [to_image(clip[-1:]) for pair in zip(before, after, strict=True) for clip in pair]
        sheet = contact_sheet(pairs, ["before", "after"] * len(before))
        return {f"{'val' if held_out else 'train'}_{name}": value for name, value in measured.items()}, sheet
