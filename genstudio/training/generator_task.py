"""Training a generator on a tokenizer's cached codes."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from genstudio.data.dataset import Dataset
from genstudio.data.split import Split, split
from genstudio.errors import StudioError
from genstudio.files import store
from genstudio.files.sheets import film_sheet
from genstudio.hardware import pick_dtype
from genstudio.models import text_encoder
from genstudio.models.conditions import FREE, Given
from genstudio.models.generator import Generator
from genstudio.models.generator_config import GeneratorSpec
from genstudio.models.pixels import to_images
from genstudio.models.text_encoder import TextEncoder
from genstudio.models.tokenizer import Tokenizer
from genstudio.models.vocabulary import PAD, Vocabulary
from genstudio.sampling.packing import pack, sampling_dtype
from genstudio.sampling.sampler import batch_limit, draw, finish
from genstudio.settings import Settings
from genstudio.training.batches import Draw
from genstudio.training.captions import Captions
from genstudio.training.hiding import random_kept, random_sketches
from genstudio.training.recipes import GeneratorRecipe
from genstudio.training.task import Objective, Task, Tensors
from genstudio.training.text_cache import TextCache

REVIEW_ROWS = 256
HELPED_DROPOUT = 0.4  # of the text, beside a mask or a sketch, which a model that knows its captions would ignore


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """[B, N, K] and [B, N] to [B, N]."""
    return F.cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), reduction="none").view_as(targets)


class NextCode(Objective):
    """The loss is in nats for each position, summed over its parts. A code that is given, or is padding, adds none."""

    model: Generator

    def __init__(self, model: Generator, text_weight: float) -> None:
        super().__init__(model)
        self.text_weight = text_weight
        self.plans = {frames: model.plan(frames) for frames in {1, model.config.frames}}

    def forward(self, batch: Tensors) -> Tensors:
        ids, plan = batch["ids"], self.plans[batch["codes"].shape[1]]
        codes, times = plan.layout.to_slots(batch["codes"].long()), plan.layout.positions[:, 0]
        given = Given(batch["kept"], batch.get("sketch"), batch.get("sketched")) if "kept" in batch else None
        others = batch.get("withheld"), given, batch["since"][:, None], batch.get("encoded")
        logits, text_logits = self.model(ids, codes, plan, *others)
        losses = torch.stack([cross_entropy(*pair) for pair in zip(logits, codes.unbind(-1), strict=True)], -1)
        if given is not None:
            losses = losses * (plan.layout.to_slots(given.kept) == FREE)
        counted = (times < batch["lengths"][:, None]) & (times >= int(self.model.config.first_frame == "given"))
        loss = ((losses.sum(-1) * counted).sum(1) / counted.sum(1).clamp_min(1)).mean()
        if text_logits is None:
            return {"loss": loss}
        real = ids[:, 1:] != PAD
        text_loss = ((cross_entropy(text_logits[:, :-1], ids[:, 1:]) * real).sum(1) / real.sum(1).clamp_min(1)).mean()
        return {"loss": loss.lerp(text_loss, self.text_weight), "code_loss": loss, "text_loss": text_loss}


class GeneratorTask(Task):
    kind = "generator"

    def __init__(
        self,
        recipe: GeneratorRecipe,
        dataset: Dataset,
        vocabulary: Vocabulary,
        tokenizer: Tokenizer,
        source: Path,
        encoder: TextEncoder | None = None,
    ) -> None:
        """`source` is the tokenizer's folder."""
        self.recipe, self.dataset, self.tokenizer, self.source = recipe, dataset, tokenizer, source
        self.split = split(dataset, recipe.data.held_out, captioned_only=True)
        if recipe.model.frames > 1 and dataset.pixels.lengths[self.split.training].max() == 1:
            raise StudioError(f"there is no captioned clip in {dataset.scan.root}; for pictures, leave out --frames")
        if recipe.model.first_frame == "given":  # a picture has nothing to teach it
            self.split = Split(*map(dataset.clips_among, (self.split.training, self.split.held_out)))
        self.captions = Captions(dataset, vocabulary, recipe.model.text_length, recipe.model.padding == "masked")
        self.codes = dataset.codes(tokenizer)
        _, rows, columns, _ = self.codes.shape
        codebooks = tuple((len(codebook), codebook.shape[1]) for codebook in tokenizer.codebooks)
        facts = len(vocabulary), tokenizer.hash, tokenizer.stride, recipe.data.fps
        looks = vocabulary.looks if recipe.model.draft_width else 0
        self.encoder, encoding = encoder, (encoder.hash(), encoder.width) if encoder else None
        self.encoded = encoder and encoding and TextCache(self.captions, encoder, encoding[0])
        self.spec = GeneratorSpec(recipe.model, rows, columns, codebooks, *facts, looks, encoding)

    def depends_on(self) -> dict[str, object]:
        return {"tokenizer": self.tokenizer.hash, "the text encoder": self.spec.encoder}

    def objectives(self) -> dict[str, Objective]:
        generator = Generator(self.spec).to(self.tokenizer.device)
        generator.adopt(self.tokenizer.codebooks)
        return {"model": NextCode(generator, self.recipe.loss.text_weight)}

    def batch(self, draw: Draw, progress: float) -> Tensors:
        chance, loss = draw.uniform("text", 3), self.recipe.loss
        batch, model = self._examples(draw.rows, chance[:, 0]), self.recipe.model
        ids, helped = batch["ids"], torch.zeros(len(draw.rows), dtype=torch.bool)
        if model.conditioned:
            batch["kept"] = random_kept(batch["codes"].long(), draw, loss.masked * model.edits)
            helped |= (batch["kept"] != FREE).flatten(1).any(1)
        if model.sketch != "none":
            frames = torch.arange(batch["codes"].shape[1]) * self.tokenizer.config.time_stride
            batch["sketch"], batch["sketched"] = random_sketches(self.dataset, draw, loss.sketched, frames)
            helped |= batch["sketched"][:, 0]
        ids[chance[:, 1] < torch.where(helped, max(loss.text_dropout, HELPED_DROPOUT), loss.text_dropout), 1:] = PAD
        if loss.code_dropout or loss.blind:
            hidden = (chance[:, 2:] * loss.code_dropout).where(draw.uniform("blind", 1) >= loss.blind, 1)
            batch["withheld"] = draw.uniform("codes", batch["codes"][0, ..., 0].numel()) < hidden
        return batch

    def _examples(self, rows: np.ndarray, chance: Tensor | None = None) -> Tensors:
        texts = self.captions.texts(rows, chance)
        since = torch.from_numpy(self.dataset.times[rows] // self.tokenizer.config.time_stride)
        return ({"encoded": self.encoded[texts]} if self.encoded else {}) | {
            "ids": self.captions.ids(texts),
            "codes": self.codes[rows],
            "lengths": torch.from_numpy(self.codes.lengths[rows]),
            "since": since,
        }

    def export(self, folder: Path, weights: Tensors) -> None:
        if not (folder / store.CONFIG).exists():
            if not (folder / "tokenizer" / store.CONFIG).exists():
                store.copy_model(self.source, folder / "tokenizer")
            if self.encoder and not (folder / text_encoder.FOLDER).exists():
                self.encoder.save(folder / text_encoder.FOLDER)
            self.captions.vocabulary.save(folder)
        store.save_model(folder, self.kind, self.spec, weights, self.recipe.train.half_weights)

    def review(self, folder: Path) -> tuple[dict[str, float], Image.Image]:
        device = self.tokenizer.device
        generator = Generator.load(folder).to(device)
        generator.text_encoder = self.encoder
        metrics = {"val_loss": self.validation_loss(generator)} if len(self.split.held_out) else {}
        pack(generator, device, sampling_dtype("auto", device))
        rows = self.preview_rows(16 if self.recipe.model.frames == 1 else 6)[: batch_limit(generator)]
        prompts, given = self.captions.texts(rows), None
        if self.recipe.model.first_frame == "given":
            given = Given(self.codes[rows].long())
            given.kept[:, 1:] = FREE
        ids, empty = (
            self.captions.vocabulary.encode(texts, self.recipe.model.text_length) for texts in (prompts, [""])
        )
        usual = Settings(self.recipe.model.guidance, min_p=self.recipe.model.min_p)
        codes = finish(draw(generator, ids, empty.expand_as(ids), range(len(prompts)), usual, given=given))
        return metrics, film_sheet([to_images(clip) for clip in self.tokenizer.decode(codes)], prompts)

    @torch.no_grad()
    def validation_loss(self, generator: Generator) -> float:
        device, config = self.tokenizer.device, self.recipe.train
        objective, total = NextCode(generator, 0.0), 0.0
        rows = np.random.default_rng(0).permutation(self.dataset.clips_among(self.split.held_out))
        rows, size = rows[: max(32, REVIEW_ROWS // self.codes.frames)], max(1, 4096 // generator.layout().size)
        with torch.autocast(device.type, torch.bfloat16, pick_dtype(config.precision, device) == torch.bfloat16):
            for some in np.split(rows, range(size, len(rows), size)):
                batch = self._examples(some)
                total += len(some) * objective({key: value.to(device) for key, value in batch.items()})["loss"].item()
        return total / len(rows)
