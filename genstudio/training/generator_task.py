"""Training a generator on a tokenizer's cached codes."""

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
from genstudio.hardware import pick_dtype
from genstudio.models.generator import Generator, GeneratorSpec
from genstudio.models.pixels import to_image
from genstudio.models.tokenizer import Tokenizer
from genstudio.models.vocabulary import PAD, Vocabulary
from genstudio.sampling.packing import pack, sampling_dtype
from genstudio.sampling.sampler import batch_limit, draw, finish
from genstudio.settings import Settings
from genstudio.training.batches import Draw
from genstudio.training.captions import Captions
from genstudio.training.recipes import GeneratorRecipe
from genstudio.training.task import Objective, Task, Tensors

REVIEW_ROWS = 256


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """[B, N, K] and [B, N] to [B, N]."""
    return F.cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), reduction="none").view_as(targets)


class NextCode(Objective):
    """The loss is in nats for each position, summed over its parts."""

    model: Generator

    def __init__(self, model: Generator, text_weight: float) -> None:
        super().__init__(model)
        self.text_weight, self.plan = text_weight, model.plan()

    def forward(self, batch: Tensors) -> Tensors:
        ids, codes = batch["ids"], self.plan.layout.to_slots(batch["codes"].long())
        logits, text_logits = self.model(ids, codes, self.plan, batch.get("withheld"))
        loss = torch.stack([cross_entropy(*pair).mean() for pair in zip(logits, codes.unbind(-1), strict=True)]).sum()
        if text_logits is None:
            return {"loss": loss}
        real = ids[:, 1:] != PAD
        text_loss = ((cross_entropy(text_logits[:, :-1], ids[:, 1:]) * real).sum(1) / real.sum(1).clamp_min(1)).mean()
        return {"loss": loss.lerp(text_loss, self.text_weight), "code_loss": loss, "text_loss": text_loss}


class GeneratorTask(Task):
    kind = "generator"

    def __init__(
        self, recipe: GeneratorRecipe, dataset: Dataset, vocabulary: Vocabulary, tokenizer: Tokenizer, source: Path
    ) -> None:
        """`source` is the tokenizer's folder."""
        self.recipe, self.dataset, self.tokenizer, self.source = recipe, dataset, tokenizer, source
        self.split = split(dataset, recipe.data.held_out, captioned_only=True)
        self.captions = Captions(dataset, vocabulary, recipe.model.text_length, recipe.model.padding == "masked")
        self.codes = dataset.codes(tokenizer)
        _, rows, columns, _ = self.codes.shape
        codebooks = tuple((len(codebook), codebook.shape[1]) for codebook in tokenizer.codebooks)
        self.spec = GeneratorSpec(recipe.model, rows, columns, codebooks, len(vocabulary), tokenizer.hash)

    def depends_on(self) -> dict[str, object]:
        return {"tokenizer": self.tokenizer.hash}

    def objectives(self) -> dict[str, Objective]:
        generator = Generator(self.spec).to(self.tokenizer.device)
        generator.adopt(self.tokenizer.codebooks)
        return {"model": NextCode(generator, self.recipe.loss.text_weight)}

    def batch(self, draw: Draw, progress: float) -> Tensors:
        chance, loss = draw.uniform("text", 3), self.recipe.loss
        ids = self.captions.ids(self.captions.texts(draw.rows, chance[:, 0]))
        ids[chance[:, 1] < loss.text_dropout, 1:] = PAD
        batch = {"ids": ids, "codes": self.codes[draw.rows]}
        if loss.code_dropout:
            batch["withheld"] = (
                draw.uniform("codes", batch["codes"][0, ..., 0].numel()) < chance[:, 2:] * loss.code_dropout
            )
        return batch

    def export(self, folder: Path, weights: Tensors) -> None:
        if not (folder / store.CONFIG).exists():
            if not (folder / "tokenizer" / store.CONFIG).exists():
                store.copy_model(self.source, folder / "tokenizer")
            self.captions.vocabulary.save(folder)
        store.save_model(folder, self.kind, self.spec, weights, self.recipe.train.half_weights)

    def review(self, folder: Path) -> tuple[dict[str, float], Image.Image]:
        device = self.tokenizer.device
        generator = Generator.load(folder).to(device)
        metrics = {"val_loss": self._validation_loss(generator)} if len(self.split.held_out) else {}
        pack(generator, device, sampling_dtype("auto", device))
        prompts = self.captions.texts(self.preview_rows(16))[: batch_limit(generator)]
        ids, empty = (
            self.captions.vocabulary.encode(texts, self.recipe.model.text_length) for texts in (prompts, [""])
        )
        codes = finish(draw(generator, ids, empty.expand_as(ids), range(len(prompts)), Settings()))
        return metrics, contact_sheet([to_image(clip) for clip in self.tokenizer.decode(codes)], prompts)

    @torch.no_grad()
    def _validation_loss(self, generator: Generator) -> float:
        device, config = self.tokenizer.device, self.recipe.train
        objective, total = NextCode(generator, 0.0), 0.0
        rows = np.random.default_rng(0).permutation(self.split.held_out)[:REVIEW_ROWS]
        size = max(1, 4096 // objective.plan.layout.size)
        with torch.autocast(device.type, torch.bfloat16, pick_dtype(config.precision, device) == torch.bfloat16):
            for some in np.split(rows, range(size, len(rows), size)):
                ids = self.captions.ids(self.captions.texts(some))
                total += (
                    len(some) * objective({"ids": ids.to(device), "codes": self.codes[some].to(device)})["loss"].item()
                )
        return total / len(rows)
