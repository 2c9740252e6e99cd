"""The critic: it checks a text against a picture, captions it, answers questions, and shows where words land."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from genstudio.data.regions import boxes_and_tags
from genstudio.editing.sources import opened
from genstudio.errors import StudioError
from genstudio.files import store
from genstudio.files.footage import Footage
from genstudio.files.pictures import fit_picture
from genstudio.hardware import pick_device
from genstudio.models.critic_config import CriticSpec, Skill
from genstudio.models.detector import Detector, Region
from genstudio.models.eyes import View
from genstudio.models.fusion import READ, Fusion, Sight, opening
from genstudio.models.pixels import from_image, to_float
from genstudio.models.tokenizer import Tokenizer
from genstudio.models.vocabulary import PAD, START, Vocabulary, ids_of
from genstudio.settings import checked_text

SURE, FLAT = 0.8, 0.2


class Said(NamedTuple):
    text: str
    # A critic with a glossary calls anything one of its things, a photograph too. So it is taken at its word only
    # for flat art, or where it gives each thing that it names a probability of `SURE`.
    sure: bool


class Critic:
    """A `source` is a path, a Pillow image, a list of them, a result or an array of bytes.

    Of a clip, it sees as many of the first frames as it was trained on.
    """

    def __init__(self, folder: Path, device: torch.device) -> None:
        """Use `Critic.load`."""
        self.spec, self.device = store.read_spec(folder, "critic", CriticSpec), device
        self.network, self.vocabulary = Fusion(self.spec), Vocabulary.load(folder)
        store.load_weights(self.network, folder)
        self.network.to(device).eval().requires_grad_(False)
        self.name = f"genstudio critic {store.model_hash(folder)}"
        self.tokenizer = Tokenizer.load(folder / "tokenizer", str(device)) if self.spec.tokenizer_hash else None
        if self.tokenizer and self.tokenizer.hash != self.spec.tokenizer_hash:
            raise StudioError(f"{folder / 'tokenizer'} is not the tokenizer that this critic learned with")

    @classmethod
    def load(cls, name: str | Path | None = None, device: str | None = None) -> "Critic":
        """From a critic's folder, a model's that has `critic/`, or a hub id. With no name, the starter's."""
        return cls(store.find_part(name, "critic"), pick_device(device))

    def score(self, source: Any, text: str, regions: Sequence[Region] = ()) -> float:
        """From 0 to 1. It ranks pictures for one text, or texts of like wording for one picture."""
        return self.scores(self.look(source, regions), self.ids(text)).item()

    def caption(self, source: Any, regions: Sequence[Region] = ()) -> Said:
        return self.write(self.look(source, regions))[0]

    def ask(self, source: Any, question: str, regions: Sequence[Region] = ()) -> Said:
        return self.write(self.look(source, regions), self.ids(question))[0]

    def locate(self, source: Any, text: str, regions: Sequence[Region] = ()) -> list[tuple[str, Tensor]]:
        """Each word with its heat [H, W] on the picture as `seen` gives it. Each heat sums to 1.

        A token's heat is the size of the gradient that the word's logit has there, when the critic writes the text.
        """
        self._require("captions", "locate words")
        view, ids, words = self.look(source, regions), self.ids(text), self.vocabulary.words(text)
        starts = [start for start in accumulate((len(word.ids) for word in words), initial=0) if start < len(ids)]
        sight = self._see(view).of([0] * len(starts))
        with torch.enable_grad():
            logits = self._next_logits(Sight(sight.tokens.requires_grad_(), sight.present), [START, *ids], 1)
            wanted = logits[range(len(starts)), starts, [ids[start] for start in starts]]
            (gradient,) = torch.autograd.grad(wanted.sum(), sight.tokens)
        boxes, (height, width) = self.network.eyes.boxes(view)[0].cpu(), self.spec.size
        shares = gradient.square().sum(-1).view(len(starts), -1, len(boxes)).sum(1).cpu()
        # Halving centres a token on the first patch of its cell, not on the cell.
        shift = (self.spec.cell - self.spec.stride) // 2 * (self.spec.model.input != "regions")
        y, x = (((torch.arange(side) + shift).clamp(max=side - 1) + 0.5) / side for side in (height, width))
        inside = ((boxes[:, 1:2] < y) & (y < boxes[:, 3:]))[:, :, None] & ((boxes[:, :1] < x) & (x < boxes[:, 2:3]))[
            :, None
        ]
        heat = F.normalize(shares @ F.normalize(inside.flatten(1).float(), 1), 1).view(-1, height, width)
        return [(word.text, each) for word, each in zip(words, heat, strict=False)]

    def notes(self, text: str) -> list[str]:
        """What it will not understand of a text, for the user to read."""
        unknown, cut = self.vocabulary.unknown_words(text), self.vocabulary.kept_of(text, self.spec.model.text_length)
        notes = [f"The critic never learned: {', '.join(word[:40] for word in unknown[:12])}."] * bool(unknown)
        notes += [f'"{word[:40]}" was taken to mean {thing}.' for word, thing in self.vocabulary.guessed(text).items()]
        return notes + ["The text is too long, and its end was left out."] * (cut is not None)

    def ids(self, text: str) -> list[int]:
        if not (ids := ids_of(self.vocabulary.words(checked_text("text", text)))[: self.spec.model.text_length]):
            raise StudioError(
                f"the critic knows none of the words in {text[:60]!r}" if text.strip() else "the text is empty"
            )
        return ids

    def look(self, source: Any, regions: Sequence[Region] = ()) -> View:
        with opened(source, "picture") as footage:
            return self.look_at(footage, regions)

    def look_at(self, footage: Footage, regions: Sequence[Region] = ()) -> View:
        boxed, channels = self.spec.model.input == "regions", self.tokenizer.config.channels if self.tokenizer else 3
        images = footage.frames(self.spec.fps, channels, None if boxed else max(self.spec.size))
        frames = list(islice(images, self.spec.frames))
        if self.spec.model.detector and not regions:
            regions = self._detector(frames[0])
        pixels = torch.cat([from_image(self.seen(frame)) for frame in frames])
        return self.view(pixels[None], [regions], [frames[0].size])

    def seen(self, image: Image.Image) -> Image.Image:
        return fit_picture(image, *self.spec.size, self.spec.fit)

    def view(self, pixels: Tensor, regions: Sequence[Sequence[Region]], sizes: Sequence[Sequence[int]]) -> View:
        """For bytes [B, T, H, W, C] at the critic's size, with each picture's regions and its own width and height."""
        cells = self.tokenizer.encode(pixels) if self.tokenizer else to_float(pixels)
        return View(cells, *boxes_and_tags(regions, sizes, self.spec, self.vocabulary))

    def scores(self, view: View, ids: Sequence[int]) -> Tensor:
        """[B]: the probability that it would write the text, times that of a match, as a mean over the text's ids."""
        sight, ids = self._see(view), list(ids[: self.spec.model.text_length])
        total = sight.tokens.new_zeros(len(sight.tokens))
        if "captions" in self.spec.learned:
            total += self._next_logits(sight, [START, *ids], 1).log_softmax(-1)[:, range(len(ids)), ids].sum(1)
        if "matching" in self.spec.learned:
            total += F.logsigmoid(self.network.match_logits(self._read(sight, [READ, *ids], 1 + len(ids))))
        return (total / max(1, len(ids))).exp().cpu()

    def write(self, view: View, question: Sequence[int] | None = None) -> list[Said]:
        """The likeliest caption of each picture, or answer."""
        self._require(*(("captions", "write captions") if question is None else ("questions", "answer questions")))
        sight, limit = self._see(view), self.spec.model.text_length
        start = len(prefix := opening(question, limit))
        ids = torch.tensor(prefix, device=self.device).repeat(len(sight.tokens), 1)
        first_thing, least = len(self.vocabulary) - self.vocabulary.looks, sight.tokens.new_ones(len(ids))
        while ids.shape[1] <= limit and (going := ids[:, -1] != PAD).any():
            logits = self.network.word_logits(self._read(sight, ids, start)[:, -1])
            ids = torch.cat([ids, (logits.argmax(-1) * going)[:, None]], 1)
            share = (logits.amax(-1) - logits[:, first_thing:].logsumexp(-1)).exp()
            least = least.minimum(share.where(ids[:, -1] >= first_thing, 1))
        sure = ((ids[:, start:] >= first_thing).any(1) & (least >= SURE)).cpu() | (not self.vocabulary.looks)
        sure |= not self.tokenizer and _flatness(view.cells[:, 0].cpu()) >= FLAT
        return list(map(Said, map(self.vocabulary.text_of, ids[:, start:].tolist()), sure.tolist()))

    @cached_property
    def _detector(self) -> Detector:
        return Detector(self.spec.model.detector or "", self.device)

    def _require(self, skill: Skill, purpose: str) -> None:
        if skill not in self.spec.learned:
            raise StudioError(f"this critic cannot {purpose}, as it was trained without {skill}")

    def _see(self, view: View) -> Sight:
        return self.network.see(View(*(each.to(self.device) for each in view)))

    def _read(self, sight: Sight, ids: Sequence[int] | Tensor, prefix: int) -> Tensor:
        rows = torch.as_tensor(ids, device=self.device).expand(len(sight.tokens), -1)
        return self.network(sight, rows, rows.new_full((len(rows),), prefix))[1]

    def _next_logits(self, sight: Sight, ids: Sequence[int], prefix: int) -> Tensor:
        return self.network.word_logits(self._read(sight, ids, prefix))


def _flatness(pixels: Tensor) -> Tensor:
    """For floats [B, H, W, 3], the share of pixels that equal their neighbours, leaving out a white border."""
    marked, own = pixels.amin(-1) < 0.97, pixels[:, 1:, 1:]
    inside = (marked.any(2, keepdim=True) & marked.any(1, keepdim=True))[:, 1:, 1:]
    flat = ((own == pixels[:, :-1, 1:]) & (own == pixels[:, 1:, :-1])).all(-1)
    return (flat & inside).sum((1, 2)) / inside.sum((1, 2)).clamp_min(1)
