"""Training a critic: its rows of text for each objective, and its review."""

from pathlib import Path
from random import Random
from typing import get_args

import numpy as np
import torch
from PIL import Image

from genstudio.critic import Critic
from genstudio.data.dataset import Dataset
from genstudio.data.regions import boxes_and_tags, regions_in
from genstudio.data.split import split
from genstudio.errors import StudioError
from genstudio.files import store
from genstudio.files.sheets import contact_sheet
from genstudio.models.critic_config import CriticSpec, Skill
from genstudio.models.detector import Region
from genstudio.models.eyes import View
from genstudio.models.fusion import MASK, READ, Fusion, opening
from genstudio.models.pixels import to_float, to_image, without_alpha
from genstudio.models.tokenizer import Tokenizer
from genstudio.models.vocabulary import PAD, Vocabulary, Word, ids_of
from genstudio.training.augment import flip_and_shift, worn
from genstudio.training.batches import Draw
from genstudio.training.critic_losses import NO_TARGET, Pretraining, turns
from genstudio.training.recipes import CriticRecipe
from genstudio.training.task import Objective, Task, Tensors
from genstudio.training.twins import Twins

MASKED_WORDS, HIDDEN_TOKENS = 0.3, 0.25
UNBOXED = 0.1  # of the pictures lose their regions, so that one without any can be read too

Row = tuple[list[int], int, list[int]]  # ids, the length of their prefix, and the target at each


def critic_spec(
    recipe: CriticRecipe, words: int, frames: int, learned: tuple[Skill, ...], tokenizer: Tokenizer | None
) -> CriticSpec:
    data, stride = recipe.data, tokenizer.stride if tokenizer else recipe.model.patch
    codes = (tuple((len(each), each.shape[1]) for each in tokenizer.codebooks), tokenizer.hash) if tokenizer else ()
    try:
        return CriticSpec(recipe.model, words, data.sides, data.fit, frames, data.fps, learned, stride, *codes)  # type: ignore[arg-type]
    except ValueError as error:
        raise StudioError(str(error)) from None


class CriticTask(Task):
    kind = "critic"

    def __init__(
        self,
        recipe: CriticRecipe,
        dataset: Dataset,
        regions: list[tuple[Region, ...]],
        vocabulary: Vocabulary,
        device: torch.device,
        tokenizer: tuple[Tokenizer, Path] | None,
    ) -> None:
        """`tokenizer` comes with its folder, for a critic of codes."""
        self.recipe, self.dataset, self.regions, self.device, self.tokenizer = (
            recipe,
            dataset,
            regions,
            device,
            tokenizer,
        )
        self.vocabulary, self.twins, own = vocabulary, Twins(vocabulary), tokenizer and tokenizer[0]
        self.split = split(dataset, recipe.data.held_out, captioned_only=True)
        self.cells = dataset.codes(own) if own else dataset.pixels
        possible = {"questions": any(item.questions for item in dataset.items), "order": dataset.pixels.frames > 1}
        learned = tuple(skill for skill in get_args(Skill) if getattr(recipe.loss, skill) and possible.get(skill, True))
        if not {"matching", "captions"} & {*learned}:
            raise StudioError("a critic needs loss.matching or loss.captions, as it scores by one or both")
        self.spec = critic_spec(recipe, len(vocabulary), dataset.pixels.frames, learned, own)

    @staticmethod
    def prepare(
        recipe: CriticRecipe, dataset: Dataset, device: torch.device
    ) -> tuple[list[tuple[Region, ...]], list[str]]:
        """Each item's regions, and every text that the vocabulary must cover."""
        regions = regions_in(dataset, recipe.model.detector, device)
        boxed = recipe.model.input == "regions"
        if boxed and not any(regions):
            remedy = "add COCO annotations, or name a detector with --set model.detector=facebook/detr-resnet-50"
            raise StudioError(f"no picture in {dataset.scan.root} has a boxed region; {remedy}")
        asked = (text for item in dataset.items for pair in item.questions for text in pair)
        tags = (region.tag for some in regions if boxed for region in some)
        return regions, list(dict.fromkeys([*dataset.captions, *asked, *tags]))

    def depends_on(self) -> dict[str, object]:
        return {"tokenizer": self.spec.tokenizer_hash, "what it learns": list(self.spec.learned)}

    def objectives(self) -> dict[str, Objective]:
        model = Fusion(self.spec).to(self.device)
        if self.tokenizer:
            model.eyes.adopt(self.tokenizer[0].codebooks)
        return {"model": Pretraining(model, self.recipe.loss)}

    def batch(self, draw: Draw, progress: float) -> Tensors:
        loss, limit = self.recipe.loss, 1 + self.recipe.model.text_length
        view = self._view(draw.rows, draw.uniform("boxes").numpy() >= UNBOXED)
        if not self.tokenizer:
            view = view._replace(cells=worn(flip_and_shift(view.cells, draw, False, loss.shift), draw, loss.worn))
        chances = [Random(seed) for seed in draw.uniform("text").tolist()]
        captions = [self._caption(row, chance) for row, chance in zip(draw.rows.tolist(), chances, strict=True)]
        kinds = turns(loss, self.spec.learned, len(captions))
        rows = [
            self._row(kind, draw.rows[at], captions[at], chances[at]) for kind, some in kinds.items() for at in some
        ]
        batch = view._asdict() | {
            "ids": torch.tensor([(ids + [PAD] * limit)[:limit] for ids, _, _ in rows]),
            "prefix": torch.tensor([prefix for _, prefix, _ in rows]),
            "targets": torch.tensor([(targets + [NO_TARGET] * limit)[:limit] for _, _, targets in rows]),
            "lengths": torch.from_numpy(self.cells.lengths[draw.rows]),
        }
        if "pictures" in kinds:
            count = view.boxes.shape[1] or self.spec.grid[0] * self.spec.grid[1]
            batch["hidden"] = draw.uniform("hidden", view.cells.shape[1], count)[kinds["pictures"]] < HIDDEN_TOKENS
        return batch

    def _view(self, rows: np.ndarray, boxed: np.ndarray | None = None) -> View:
        items, cells = self.dataset.owners[rows].tolist(), self.cells[rows]
        regions = [self.regions[item] if boxed is None or boxed[at] else () for at, item in enumerate(items)]
        others = boxes_and_tags(regions, [self.dataset.extents[item] for item in items], self.spec, self.vocabulary)
        return View(cells if self.tokenizer else without_alpha(to_float(cells)), *others)

    def _caption(self, row: int, chance: Random) -> list[Word]:
        return self.vocabulary.words(chance.choice(self.dataset.item(row).captions), guessing=False)

    def _twin(self, caption: list[Word], chance: Random) -> list[Word]:
        return self.twins(caption, self._caption(chance.choice(self.split.training), chance), chance)

    def _row(self, kind: str, row: int, caption: list[Word], chance: Random) -> Row:
        limit = self.recipe.model.text_length
        if kind in ("captions", "questions"):
            asked, said = None, ids_of(caption)
            if kind == "questions" and (pairs := self.dataset.item(row).questions):
                asked, said = (ids_of(self.vocabulary.words(text, guessing=False)) for text in chance.choice(pairs))
            prefix = opening(asked, limit)
            return prefix + said, len(prefix), [*[NO_TARGET] * (len(prefix) - 1), *said, PAD]
        if kind != "words":
            return [READ, *ids_of(self._twin(caption, chance) if kind == "false" else caption)], 1 + limit, []
        masked = chance.sample(range(len(caption)), min(len(caption), max(1, round(MASKED_WORDS * len(caption)))))
        pieces = [(piece, at in masked) for at, word in enumerate(caption) for piece in word.ids]
        targets = [piece if hidden else NO_TARGET for piece, hidden in pieces]
        return [READ, *(MASK if hidden else piece for piece, hidden in pieces)], 1 + limit, [NO_TARGET, *targets]

    def export(self, folder: Path, weights: Tensors) -> None:
        if not (folder / store.CONFIG).exists():
            if self.tokenizer and not (folder / "tokenizer" / store.CONFIG).exists():
                store.copy_model(self.tokenizer[1], folder / "tokenizer")
            self.vocabulary.save(folder)
        store.save_model(folder, self.kind, self.spec, weights, self.recipe.train.half_weights)

    def review(self, folder: Path) -> tuple[dict[str, float], Image.Image]:
        """On held-out pictures: how often a caption beats its twin, and how often an answer is word for word right."""
        critic, chance, right = Critic.load(folder, str(self.device)), Random(0), {"twins": [], "answers": []}  # type: ignore[var-annotated]
        for row in np.intersect1d(self.split.held_out, self.dataset.first_rows).tolist():
            view, caption = self._view(np.array([row])), self._caption(row, chance)
            if (twin := self._twin(caption, chance)) != caption:
                right["twins"].append(
                    critic.scores(view, ids_of(caption)).item() > critic.scores(view, ids_of(twin)).item()
                )
            if "questions" in self.spec.learned and (pairs := self.dataset.item(row).questions):
                asked, wanted = (ids_of(self.vocabulary.words(text, guessing=False)) for text in chance.choice(pairs))
                right["answers"].append(critic.write(view, asked)[0].text == self.vocabulary.text_of(wanted))
        rows = self.preview_rows(24)
        labels = [each.text for each in critic.write(self._view(rows))] if "captions" in self.spec.learned else []
        sheet = contact_sheet([to_image(clip) for clip in self.dataset.pixels[rows]], labels, 6, 192)
        return {f"val_{name}": float(np.mean(each)) for name, each in right.items() if each}, sheet
