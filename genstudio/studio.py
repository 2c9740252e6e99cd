"""The studio: a model and a reranker, behind the command line, the page and notebooks alike."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, get_args

import torch
from PIL import Image

from genstudio.drawing import Candidate, animated, draw_all, first_stage, shared_out
from genstudio.editing.abilities import stages, wants_clip
from genstudio.editing.sources import digest
from genstudio.errors import StudioError
from genstudio.files import store
from genstudio.hardware import Precision, keep_freed_memory, pick_device
from genstudio.judging import Judges
from genstudio.results import Result
from genstudio.sampling.artist import Artist
from genstudio.sampling.packing import sampling_dtype
from genstudio.sampling.published import check_fits
from genstudio.settings import Inputs, Request, Settings

POOL = 128  # candidates' frames that `generate_many` sorts into batches at a time
FIRST_FRAME_SHARE = 0.4  # of the progress, where a motion model follows


@dataclass(frozen=True)
class Progress:
    fraction: float
    preview: Callable[[int], list[Image.Image]]  # the first so many of the candidates now being drawn
    results: list[list[Result]] | None = None  # on the last one only: each request's best, best first


class Studio:
    """Holds no state of a call, so several threads may share one."""

    def __init__(self, folder: Path, reranker: str | Path | None, device: torch.device, precision: Precision) -> None:
        """Use `Studio.load`."""
        keep_freed_memory()
        dtype = sampling_dtype(precision, device)
        self.folder, self.precision = folder, "bf16" if dtype == torch.bfloat16 else "fp32"
        self.artist = artist = Artist.load(folder, device, dtype)

        @cache
        def helper(name: str) -> Artist | None:
            there = (folder / name / store.CONFIG).is_file()
            return Artist.load(folder / name, device, dtype, artist.tokenizer) if there else None

        self._stages = partial(stages, artist, helper)
        self.generator, self.vocabulary, self.tokenizer = artist.generator, artist.vocabulary, artist.tokenizer
        self.hash = artist.hash
        self.judges = Judges.load(folder, reranker, device)
        self.reranker = self.judges.clip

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

        `reranker` is a scorer's or a critic's folder, a CLIP or SigLIP by folder or id, "critic" for the model's own,
        or "none". By default it is the model's own scorer, if it has one.
        """
        if precision not in get_args(Precision):
            raise StudioError(f"precision must be auto, bf16 or fp32, not {precision!r}")
        place = pick_device(device)
        check_fits(store.find_folder(model, [store.CONFIG]), model, place, sampling_dtype(precision, place))
        return cls(store.find_folder(model), reranker, place, precision)

    def generate(
        self,
        prompt: str = "",
        count: int | None = None,
        candidates: int | None = None,
        *,
        seed: int | None = None,
        guidance: float | None = None,
        negative: str = Settings.negative,
        temperature: float = Settings.temperature,
        top_k: int = Settings.top_k,
        top_p: float = Settings.top_p,
        min_p: float | None = None,
        varied: bool = False,
        frames: int | None = None,
        image: Any = None,
        video: Any = None,
        mask: Any = None,
        sketch: Any = None,
        recolour: bool = False,
        keep: int | None = None,
        strength: float = Inputs.strength,
    ) -> list[Result]:
        """The best `count` of `candidates` pictures or clips, best first: 4 of 16 by default.

        Candidate i uses `seed + i`. `guidance` and `min_p` are by default the model's own.
        The options from `frames` on are those of `Inputs`.
        """
        inputs = Inputs(frames, image, video, mask, sketch, recolour, keep, strength)
        settings = self.settings(
            inputs, guidance=guidance, negative=negative, temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p
        )
        request = Request(prompt, count, candidates, seed, settings, varied, inputs)
        for note in self.notes(request):
            logging.getLogger("genstudio").warning(note)
        return next(self.generate_many([request]))

    def generate_many(self, requests: Iterable[Request]) -> Iterator[list[Result]]:
        """Each request's results, in order. Requests share batches, which changes no picture."""
        pool: list[Request] = []
        held = 0
        for request in requests:
            pool.append(request)
            held += POOL if request.inputs.files else len(self.seeds(request)) * (request.inputs.frames or 1)
            if held >= POOL:
                yield from deque(self.stream(*pool), maxlen=1)[0].results or []
                pool, held = [], 0
        yield from deque(self.stream(*pool), maxlen=1)[0].results or []

    def stream(self, *requests: Request) -> Iterator[Progress]:
        """Yield after every step. No work is done ahead, so to stop, stop iterating."""
        plans = [self._stages(request.inputs) for request in requests]
        moving = [number for number, plan in enumerate(plans) if len(plan) > 1]
        prompts = [shared_out(request.prompt, *plan) for request, plan in zip(requests, plans, strict=True)]
        drawn = [
            first_stage(request, self.seeds(request), *plan[0], prompt)
            for request, plan, (prompt, _) in zip(requests, plans, prompts, strict=True)
        ]
        share = FIRST_FRAME_SHARE if moving else 1
        for done, preview in draw_all([each for some in drawn for each in some]):
            yield Progress(share * done, preview)
        for number, request in enumerate(requests):  # a motion model leaves nothing to chance, so only the best move
            ranked_by = prompts[number][0] or request.prompt
            drawn[number] = self.judges.best(drawn[number], ranked_by, request.kept, request.varied)
        for number in moving:
            motion, inputs = plans[number][1]
            drawn[number] = animated(drawn[number], motion, inputs.frames or motion.frames, prompts[number][1])
        for done, preview in draw_all([each for number in moving for each in drawn[number]]):
            yield Progress(share + (1 - share) * done, preview)
        yield Progress(1.0, lambda _: [], [self._results(*pair) for pair in zip(requests, drawn, strict=True)])

    def settings(self, inputs: Inputs | None = None, **chosen: Any) -> Settings:
        """Those that the model recommends for this task, changed by any of `chosen` that is not `None`."""
        inputs = inputs or Inputs()
        config = (self.artist if self.why_not(inputs) else self._stages(inputs)[0][0]).generator.config
        usual: dict[str, Any] = {"guidance": config.guidance, "min_p": config.min_p}
        return Settings(**usual | {name: value for name, value in chosen.items() if value is not None})

    def why_not(self, inputs: Inputs) -> str | None:
        """Why this model cannot do the task that `inputs` stand for, if it cannot. No file is read."""
        try:
            self._stages(inputs)
        except StudioError as error:
            return str(error)
        return None

    def seeds(self, request: Request) -> range:
        """The seeds of a request's candidates."""
        (first, _), *_ = self._stages(request.inputs)
        if first.generator.config.first_frame == "given":  # it leaves nothing to chance, so all would be the same
            return request.seeds(can_rank=False)[: request.count or 1]
        seeds = request.seeds(can_rank=bool(self.judges.name and request.prompt))
        if len(seeds) > request.kept and not (self.judges.name and request.prompt):
            choice = f"{request.kept} of {len(seeds)} candidates"
            lacking, remedy = ("prompt", "give one") if self.judges.name else ("scorer", "name a reranker")
            raise StudioError(f"there is no {lacking} to choose {choice}; {remedy}, or make the two numbers equal")
        return seeds

    def count(self, request: Request) -> int:
        """How many results a request gives."""
        return min(request.kept, len(self.seeds(request)))

    def hash_for(self, inputs: Inputs) -> str:
        """Of the generators that do this task."""
        return "+".join(artist.hash for artist, _ in self._stages(inputs))

    def given(self, inputs: Inputs) -> dict[str, Any]:
        """What results record of their inputs. Files go by content, as their names may be private."""
        used: dict[str, Any] = {role: digest(source, role) for role, source in inputs.files.items()}
        varies = inputs.source is not None and inputs.mask is None and not wants_clip(self.artist, inputs)
        used |= {"recolour": True} if inputs.recolour else {"strength": inputs.strength} if varies else {}
        return used | ({"keep": inputs.keep} if inputs.keep else {})

    def notes(self, request: Request) -> list[str]:
        """What the model will not understand of a request, for the user to read."""
        plan, notes = self._stages(request.inputs), []
        first, last, words = plan[0][0], plan[-1][0], f"{request.prompt} {request.settings.negative}"
        pictured, moved = shared_out(request.prompt, *plan)
        for name, text in (("prompt", request.prompt), ("negative prompt", request.settings.negative)):
            if (kept := first.vocabulary.kept_of(text, first.generator.config.text_length)) is not None:
                notes.append(f"The {name} is too long and was cut" + (f' after "{kept}".' if kept else "."))
        if last is not self.artist and not last.vocabulary.glossary:
            words = last.vocabulary.without_known(words)
        if unknown := self.vocabulary.unknown_words(words):
            listed = ", ".join(word[:40] for word in unknown[:12]) + (", …" if len(unknown) > 12 else ".")
            notes.append(f"The model never learned {'these words' if len(unknown) > 1 else 'this word'}: {listed}")
        if guessed := first.vocabulary.guessed(pictured):
            notes.append(" ".join(f'"{word[:40]}" was taken to mean {thing}.' for word, thing in guessed.items()))
        if last.generator.config.first_frame == "given" and not any(last.vocabulary.ids([moved])):
            notes.append(f"The prompt names no motion that the model knows: {'; '.join(last.vocabulary.examples)}.")
        if request.inputs.mask is not None and not first.generator.config.edits:
            notes.append("This model was trained without model.edits, so it may not join up with the rest.")
        if request.settings.negative and request.settings.guidance == 1:
            notes.append("A negative prompt has no effect at guidance 1.")
        return notes

    def _results(self, request: Request, kept: list[Candidate]) -> list[Result]:
        facts = request.settings, self.hash_for(request.inputs), self.precision, kept[0].brief.fps
        given = self.given(request.inputs)
        return [
            Result(
                request.prompt, each.seed, each.score, *facts, given, each.brief.finish(each.decoded()), codes.clone()
            )
            for each in kept
            if (codes := each.codes) is not None
        ]
