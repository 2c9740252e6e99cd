"""The studio: a generator, its tokenizer and a reranker, behind the command line, the page and notebooks alike."""

import logging
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import get_args

import torch
from PIL import Image
from torch import Tensor

from genstudio.errors import StudioError
from genstudio.files import store
from genstudio.hardware import Precision, pick_device
from genstudio.models.generator import Generator
from genstudio.models.pixels import to_bytes, to_image
from genstudio.models.rerankers import Reranker, load_reranker
from genstudio.models.tokenizer import Tokenizer
from genstudio.models.vocabulary import Vocabulary
from genstudio.results import Result
from genstudio.sampling.packing import pack, sampling_dtype
from genstudio.sampling.ranking import best_of
from genstudio.sampling.sampler import Drawing, batch_limit, draw, text_columns
from genstudio.settings import Request, Settings

UNDRAWN = 0.86  # the grey of a preview's empty part, on the scale of -1 to 1
POOL = 128  # candidates that `generate_many` sorts into batches at a time


@dataclass(frozen=True)
class Progress:
    fraction: float
    preview: Callable[[int], list[Image.Image]]  # the first so many of the candidates now being drawn
    results: list[list[Result]] | None = None  # on the last one only: each request's best, best first


class Studio:
    """Holds no state of a call, so several threads may share one."""

    def __init__(self, folder: Path, reranker: str | Path | None, device: torch.device, precision: Precision) -> None:
        """Use `Studio.load`."""
        dtype = sampling_dtype(precision, device)
        self.folder, self.precision = folder, "bf16" if dtype == torch.bfloat16 else "fp32"
        self.generator = pack(Generator.load(folder), device, dtype)
        self.vocabulary = Vocabulary.load(folder)
        self.tokenizer = Tokenizer.load(folder / "tokenizer", str(device))
        self.hash = store.model_hash(folder)
        spec = self.generator.spec
        if self.tokenizer.hash != spec.tokenizer_hash:
            found = f"{folder / 'tokenizer'} is {self.tokenizer.hash}"
            raise StudioError(f"the generator in {folder} needs tokenizer {spec.tokenizer_hash}, but {found}")
        if len(self.vocabulary) != spec.vocabulary_size:
            raise StudioError(f"{folder / store.VOCABULARY} belongs to another model")
        if reranker is None and (folder / "scorer" / store.CONFIG).is_file():
            reranker = folder / "scorer"
        self.reranker: Reranker | None = None if not reranker or reranker == "none" else load_reranker(reranker, device)

    @classmethod
    def load(
        cls,
        model: str | Path | None = None,
        *,
        reranker: str | Path | None = None,
        device: str | None = None,
        precision: Precision = "auto",
    ) -> "Studio":
        """Load the starter, or a folder, or a Hugging Face id.

        `reranker` is a scorer's folder, a CLIP or SigLIP by folder or id, or "none". By default it is the model's
        own scorer, if it has one.
        """
        if precision not in get_args(Precision):
            raise StudioError(f"precision must be auto, bf16 or fp32, not {precision!r}")
        return cls(store.find_folder(model), reranker, pick_device(device), precision)

    def generate(
        self,
        prompt: str,
        count: int | None = None,
        candidates: int | None = None,
        *,
        seed: int | None = None,
        guidance: float = Settings.guidance,
        negative: str = Settings.negative,
        temperature: float = Settings.temperature,
        top_k: int = Settings.top_k,
        top_p: float = Settings.top_p,
        min_p: float = Settings.min_p,
        varied: bool = False,
    ) -> list[Result]:
        """The best `count` of `candidates` pictures, best first: 4 of 16 by default. Candidate i uses `seed + i`."""
        settings = Settings(guidance, negative, temperature, top_k, top_p, min_p)
        request = Request(prompt, count, candidates, seed, settings, varied)
        for note in self.notes(request):
            logging.getLogger("genstudio").warning(note)
        return next(self.generate_many([request]))

    def generate_many(self, requests: Iterable[Request]) -> Iterator[list[Result]]:
        """Each request's results, in order. Requests share batches, which changes no picture."""
        pool: list[Request] = []
        for request in requests:
            pool.append(request)
            if sum(len(self.seeds(each)) for each in pool) >= POOL:
                yield from deque(self.stream(*pool), maxlen=1)[0].results or []
                pool = []
        yield from deque(self.stream(*pool), maxlen=1)[0].results or []

    def stream(self, *requests: Request) -> Iterator[Progress]:
        """Yield after every step. No work is done ahead, so to stop, stop iterating."""
        total, done = sum(len(self.seeds(request)) for request in requests), 0
        drawn: list[list[tuple[int, Tensor]]] = [[] for _ in requests]
        for settings, batch in self._batches(requests):
            owners, seeds, texts = zip(*batch, strict=True)
            ids, negative = torch.stack(texts).unbind(1)
            for drawing in draw(self.generator, ids, negative, seeds, settings):
                fraction = (done + len(batch) * drawing.done / drawing.layout.size) / total
                yield Progress(fraction, partial(self._preview, drawing))
            done += len(batch)
            for owner, seed, codes in zip(owners, seeds, drawing.codes, strict=True):
                drawn[owner].append((seed, codes))
        yield Progress(1.0, lambda _: [], [self._best(*pair) for pair in zip(requests, drawn, strict=True)])

    def seeds(self, request: Request) -> range:
        """The seeds of a request's candidates."""
        seeds = request.seeds(can_rank=self.reranker is not None)
        if self.reranker is None and len(seeds) > request.kept:
            choice = f"{request.kept} of {len(seeds)} candidates"
            raise StudioError(f"there is no scorer to choose {choice}; name a reranker, or make the two numbers equal")
        return seeds

    def notes(self, request: Request) -> list[str]:
        """What the model will not understand of a request, for the user to read."""
        notes, limit = [], self.generator.config.text_length
        for name, text in (("prompt", request.prompt), ("negative prompt", request.settings.negative)):
            if (kept := self.vocabulary.kept_of(text, limit)) is not None:
                notes.append(f"The {name} is too long and was cut" + (f' after "{kept}".' if kept else "."))
        if unknown := self.vocabulary.unknown_words(f"{request.prompt} {request.settings.negative}"):
            listed = ", ".join(word[:40] for word in unknown[:12]) + (", …" if len(unknown) > 12 else ".")
            notes.append(f"The model never learned {'these words' if len(unknown) > 1 else 'this word'}: {listed}")
        if request.settings.negative and request.settings.guidance == 1:
            notes.append("A negative prompt has no effect at guidance 1.")
        return notes

    def _batches(self, requests: Sequence[Request]) -> Iterator[tuple[Settings, list[tuple[int, int, Tensor]]]]:
        """Candidates that can be drawn together: the number of their request, their seed and their ids [2, L]."""
        groups: dict[tuple[Settings, int], list[tuple[int, int, Tensor]]] = defaultdict(list)
        for number, request in enumerate(requests):
            texts = [request.prompt, request.settings.negative if request.settings.guidance != 1 else ""]
            ids = self.vocabulary.encode(texts, self.generator.config.text_length)
            key = replace(request.settings, negative=""), text_columns(self.generator, ids)
            groups[key] += [(number, seed, ids) for seed in self.seeds(request)]
        size = batch_limit(self.generator)
        for (settings, _), rows in groups.items():
            for start in range(0, len(rows), size):
                yield settings, rows[start : start + size]

    def _best(self, request: Request, drawn: list[tuple[int, Tensor]]) -> list[Result]:
        # One at a time, since convolutions round differently in batches of different sizes.
        pixels = torch.cat([to_bytes(self.tokenizer.decode(codes[None])) for _, codes in drawn]).cpu()
        scores: list[float | None] = [None] * len(drawn)
        if self.reranker is not None:
            pictures = torch.cat([self.reranker.picture_vectors(some) for some in pixels.split(64)])
            scores = [
                round(score, 4) for score in (pictures @ self.reranker.text_vectors([request.prompt])[0]).tolist()
            ]
        best = best_of([score or 0 for score in scores], pixels, request.kept, request.varied)
        return [
            Result(
                *(request.prompt, drawn[index][0], scores[index], request.settings, self.hash, self.precision),
                pixels=pixels[index].clone(),
                codes=drawn[index][1].to("cpu", copy=True),
            )
            for index in best
        ]

    def _preview(self, drawing: Drawing, count: int) -> list[Image.Image]:
        codes, drawn, stride = drawing.codes[:count], drawing.drawn[..., None], self.tokenizer.stride
        # The decoder looks across the front, so it needs something plausible there. The first code will do.
        pixels = self.tokenizer.decode(codes.where(drawn, codes[:, :1, :1, :1]))
        visible = drawn.repeat_interleave(stride, 1).repeat_interleave(stride, 2)
        return [to_image(clip) for clip in pixels.where(visible, UNDRAWN)]
