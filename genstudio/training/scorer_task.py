"""Training a scorer by contrast: each caption against every picture in the batch, on every rank, and the reverse."""

from pathlib import Path
from random import Random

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
from genstudio.models.scorer import Clip, Scorer, ScorerSpec
from genstudio.models.vocabulary import PAD, START, Vocabulary, ids_of
from genstudio.training.augment import flip_and_shift, splice
from genstudio.training.batches import Draw
from genstudio.training.captions import Captions
from genstudio.training.recipes import ScorerLoss, ScorerRecipe
from genstudio.training.task import Objective, Task, Tensors
from genstudio.training.twins import Twins
from genstudio.training.world import World


def contrastive_loss(logits: Tensor, matches: Tensor) -> Tensor:
    """Cross-entropy over each row, with every match in it an equally right answer."""
    return -((logits.log_softmax(-1) * matches).sum(-1) / matches.sum(-1)).mean()


class Contrast(Objective):
    model: Clip

    def __init__(self, model: Clip, world: World, weights: ScorerLoss) -> None:
        super().__init__(model)
        self.world, self.weights = world, weights

    def forward(self, batch: Tensors) -> Tensors:
        pictures, texts, scale = self.model(to_float(batch["pixels"]), batch["ids"])
        with torch.autocast(pictures.device.type, enabled=False):
            count = len(batch["matches"]) // self.world.size
            whole, spliced, texts, twins = pictures[:count], pictures[count:], texts[:count], texts[count:]
            matches = batch["matches"]  # [all texts, all pictures]
            mine = slice(self.world.rank * len(texts), (self.world.rank + 1) * len(texts))
            by_text = scale * texts @ self.world.gather(whole).T
            by_picture = scale * whole @ self.world.gather(texts).T
            loss = (contrastive_loss(by_text, matches[mine]) + contrastive_loss(by_picture, matches.T[mine])) / 2
            if len(spliced):
                margin = scale * ((spliced - whole) * texts).sum(-1)
                loss = loss + self.weights.spliced * F.softplus(margin + 1).mean()
            if len(twins):
                differs = (batch["ids"][:count] != batch["ids"][count:]).any(1)
                loss = (
                    loss + self.weights.twins * (F.softplus(scale * ((twins - texts) * whole).sum(-1)) * differs).mean()
                )
        return {"loss": loss}


class ScorerTask(Task):
    kind = "scorer"

    def __init__(self, recipe: ScorerRecipe, dataset: Dataset, vocabulary: Vocabulary, world: World) -> None:
        self.recipe, self.dataset, self.world = recipe, dataset, world
        self.split = split(dataset, recipe.data.held_out, captioned_only=True)
        self.captions = Captions(dataset, vocabulary, recipe.model.text_length, trim=True)
        self.spec, self.twins = ScorerSpec(recipe.model, len(vocabulary)), Twins(vocabulary)

    def objectives(self) -> dict[str, Objective]:
        return {"model": Contrast(Clip(self.spec), self.world, self.recipe.loss)}

    def batch(self, draw: Draw, progress: float) -> Tensors:
        loss, everyone = self.recipe.loss, draw.step_rows[draw.shared]
        pixels = self.dataset.pixels.one_frame(draw.rows, draw.uniform("frame"))
        pixels = flip_and_shift(pixels, draw, loss.flip, loss.shift)
        if loss.spliced:
            chance = draw.uniform("splice", 3)
            donors = self.dataset.pixels.stills()[
                self.split.training[(chance[:, 2].double() * len(self.split.training)).long().numpy()]
            ]
            pixels = torch.cat([pixels, splice(pixels, donors, chance)])
        ids = self.captions.ids(texts := self.captions.texts(draw.rows, draw.uniform("text")))
        return {
            "pixels": pixels,
            "ids": torch.cat([ids, self._twin_ids(texts, draw)]) if loss.twins else ids,
            "matches": self._matches(self.captions.texts(everyone, draw.uniform("text", shared=True)), everyone),
        }

    def _twin_ids(self, texts: list[str], draw: Draw) -> Tensor:
        words, limit = [self.captions.vocabulary.words(text) for text in texts], 1 + self.captions.limit
        chances = map(Random, draw.uniform("twins").tolist())
        twins = (self.twins(each, chance.choice(words), chance) for each, chance in zip(words, chances, strict=True))
        return torch.tensor([[START, *ids_of(twin), *[PAD] * limit][:limit] for twin in twins])

    def export(self, folder: Path, weights: Tensors) -> None:
        if not (folder / store.CONFIG).exists():
            self.captions.vocabulary.save(folder)
        store.save_model(folder, self.kind, self.spec, weights, self.recipe.train.half_weights)

    def review(self, folder: Path) -> tuple[dict[str, float], Image.Image]:
        """The share of held-out pictures whose best caption, among those of the others, is a right one."""
        scorer, metrics = Scorer.load(folder, self.world.device), {}
        if len(rows := np.intersect1d(self.split.held_out, self.dataset.first_rows)):
            texts = self.captions.texts(rows)
            metrics["val_accuracy"] = (
                self._matches(texts, rows)[self._best(scorer, rows, texts), range(len(rows))].mean().item()
            )
        rows = self.preview_rows(32)
        texts = self.captions.texts(rows)
        labels = [texts[best] for best in self._best(scorer, rows, texts).tolist()]
        return metrics, contact_sheet([to_image(clip) for clip in self.dataset.pixels[rows]], labels)

    def _best(self, scorer: Scorer, rows: np.ndarray, texts: list[str]) -> Tensor:
        pictures = torch.cat([scorer.picture_vectors(pixels) for _, pixels in self.dataset.pixels.chunks(rows)])
        return (pictures @ scorer.text_vectors(texts).T).argmax(1)

    def _matches(self, texts: list[str], rows: np.ndarray) -> Tensor:
        """[texts, rows]: 1 where the text is one of the row's captions. Class folders have many such pairs."""
        places: dict[str, list[int]] = {}
        for place, text in enumerate(texts):
            places.setdefault(text, []).append(place)
        matches = np.zeros((len(texts), len(rows)), np.float32)
        for column, row in enumerate(rows.tolist()):
            matches[[place for text in self.dataset.item(row).captions for place in places.get(text, ())], column] = 1
        return torch.from_numpy(matches)
