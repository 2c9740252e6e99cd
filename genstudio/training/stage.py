"""One model of a job: settle its recipe, read its data, build its task, and hand it to the loop."""

import math
import shutil
import time
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch

from genstudio.data.dataset import Dataset, load_dataset
from genstudio.data.items import Scan
from genstudio.data.prepare import Preparation
from genstudio.errors import StudioError
from genstudio.files import store
from genstudio.files.footage import Footage
from genstudio.files.store import Kind
from genstudio.models import text_encoder
from genstudio.models.generator import Generator
from genstudio.models.glossary import Glossary
from genstudio.models.published_text import PublishedVocabulary
from genstudio.models.text_encoder import TextEncoder
from genstudio.models.tokenizer import Tokenizer
from genstudio.models.vocabulary import Vocabulary, examples_of
from genstudio.progress import say
from genstudio.training import checkpoints
from genstudio.training.critic_task import CriticTask
from genstudio.training.engine import Engine, TorchEngine
from genstudio.training.generator_task import GeneratorTask
from genstudio.training.job import Job
from genstudio.training.loop import fit
from genstudio.training.recipes import build_recipe, merge
from genstudio.training.run import Run
from genstudio.training.scorer_task import ScorerTask
from genstudio.training.sizing import picture_size, sized_settings, some_headers, usual_fps, usual_frames
from genstudio.training.task import Objective, Task
from genstudio.training.tokenizer_task import TokenizerTask
from genstudio.training.world import World

# The minutes and the steps, for each shape of batch, from which torch.compile pays back the time that it takes.
WORTH_COMPILING = {"generator": (2, 1000), "critic": (4, 2000)}
SETUP_SHARE = 0.15  # of a budget in minutes, at most, is charged for reading the data


class Stage:
    def __init__(self, job: Job, kind: Kind, scan: Scan, world: World) -> None:
        self.job, self.kind, self.scan, self.world = job, kind, scan, world
        self.run, self.init = Run(job.folder(kind)), job.init_folder(kind)
        self.chosen = job.settings(kind)

    @cached_property
    def tokenizer_folder(self) -> Path:
        """The one named, else the one in the run's own folder, else that of `--init`, else the starter's."""
        own = self.job.folder("generator") / "tokenizer"
        has_own = (own / store.CONFIG).is_file()
        if self.job.tokenizer is None and has_own:
            return own
        folder = store.find_part(self.job.tokenizer or self.job.init_folder(self.job.kinds[-1]), "tokenizer")
        if has_own and store.kind_of(folder) == "tokenizer" and store.model_hash(own) != store.model_hash(folder):
            raise StudioError(f"{own.parent} was begun with another tokenizer than {folder}; choose a new folder")
        return folder

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer.load(self.tokenizer_folder, str(self.world.device))

    @cached_property
    def sized(self) -> dict[str, Any]:
        """What the user left open. It is settled once, so that a larger budget extends the same model."""
        if (before := self.run.description()) and before["kind"] == self.kind:
            return before["sized"]
        asked, headers = build_recipe(self.kind, self.chosen), some_headers(self.scan)
        sides, frames = asked.data.sides or self._usual_size(asked, headers), self._frames(headers)
        sized: dict[str, Any] = {}
        if not self.job.has_recipe(self.kind):
            stride = self.tokenizer.stride if self.kind == "generator" else 1
            extent = max(1, sides[0] // stride), max(1, sides[1] // stride)
            sized = sized_settings(self.kind, extent, frames, len(self.scan.items), asked.train, self.world)
            if self.kind == "generator" and "labels" in self.scan.sketch_kinds:
                sized["model.sketch"] = "labels"
        fps = usual_fps(headers, frames)
        if self.kind == "generator" and self.init and (spec := store.read_json(self.init / store.CONFIG)):
            fps = spec["fps"] if spec["model"]["frames"] > 1 else fps
        return sized | {"data.size": list(sides), "data.clip_frames": frames, "data.fps": fps}

    def _frames(self, headers: list[Footage]) -> int:
        """Those asked for, else those of the generator's recipe, else what the data suggests."""
        if "data.clip_frames" in self.chosen:
            return self.chosen["data.clip_frames"]
        wanted = self.job.settings("generator").get("model.frames") if "generator" in self.job.kinds else None
        if wanted:
            return self.tokenizer.pixel_frames(wanted) if self.kind == "generator" else wanted
        return usual_frames(headers)

    def _usual_size(self, asked: Any, headers: list[Footage]) -> tuple[int, int]:
        if self.kind == "generator" and self.init:
            spec = store.read_json(self.init / store.CONFIG)
            return spec["rows"] * self.tokenizer.stride, spec["columns"] * self.tokenizer.stride
        if self.kind == "generator" or (self.kind == "scorer" and self.job.kind == "all"):
            return self.tokenizer.spec.size
        if self.kind in ("tokenizer", "critic") and self.init:
            return tuple(store.read_json(self.init / store.CONFIG)["size"])
        if self.kind == "critic" and asked.model.input == "codes":
            return self.tokenizer.spec.size
        side = picture_size(headers, asked.train, self.world)
        side += -side % (asked.model.patch * 2**asked.model.halvings) if self.kind == "critic" else 0
        side += -side % asked.model.stride if self.kind == "tokenizer" else 0
        return side, side

    @cached_property
    def recipe(self) -> Any:
        settings = merge(self.kind, self.sized, self.chosen)
        settings["data.size"] = build_recipe(self.kind, settings).data.sides
        if self.kind == "generator":
            wanted = build_recipe(self.kind, settings | {"model.clock": False, "model.first_frame": "drawn"})
            follows = "model.frames" not in self.chosen or "data.clip_frames" in self.chosen
            frames = self.tokenizer.code_frames(wanted.data.clip_frames) if follows else wanted.model.frames
            settings |= {"model.frames": frames, "data.clip_frames": self.tokenizer.pixel_frames(frames)}
        recipe = build_recipe(self.kind, settings)
        (height, width), train = recipe.data.sides, recipe.train
        if self.kind == "tokenizer" or self._takes_codes(recipe):
            stride = recipe.model.stride if self.kind == "tokenizer" else self.tokenizer.stride
            if height % stride or width % stride:
                raise StudioError(f"the tokenizer's stride, {stride}, does not divide a size of {width}×{height}")
        if train.batch_size % (self.world.size * train.accumulate):
            parts = f"{self.world.size} ranks × {train.accumulate} accumulation steps"
            raise StudioError(f"train.batch_size, {train.batch_size}, cannot be shared evenly among {parts}")
        return recipe

    def _takes_codes(self, recipe: Any) -> bool:
        return self.kind == "generator" or (self.kind == "critic" and recipe.model.input == "codes")

    def check_resumable(self) -> None:
        """Refuse a run whose settings or data have changed, before time goes into any other."""
        self.run.check_resumable(self._description(self.task))

    def train(self) -> None:
        started, recipe, world = time.monotonic(), self.recipe, self.world
        task = world.each(lambda: self.task)
        torch.manual_seed(recipe.train.seed)
        objectives = world.each(task.objectives)
        if self.init and not self.run.latest():
            world.each(partial(self._start_from_init, objectives["model"]))
        world.first(lambda: self.run.begin(self._description(task)))
        weights = sum(parameter.numel() for parameter in objectives["model"].parameters())
        height, width = recipe.data.sides
        frames = f", {recipe.data.clip_frames} frames at {recipe.data.fps:g} a second" * (recipe.data.clip_frames > 1)
        say(f"{self.kind}: {weights / 1e6:.1f}M weights, {width}×{height} px{frames}, {world.device.type}")
        engines = checkpoints.restore(self.run, objectives, self._engine, world)
        charged = min(time.monotonic() - started, SETUP_SHARE * 60 * (recipe.train.minutes or 0))
        fit(task, engines, self.run, world, time.monotonic() - charged)

    def _description(self, task: Task) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "recipe": self.recipe.as_dict(),
            "sized": self.sized,
            "data": task.dataset.identity(with_captions=self.kind != "tokenizer"),
            "depends_on": task.depends_on() | {"--init": self.init and store.model_hash(self.init)},
        }

    @cached_property
    def task(self) -> Task:
        recipe = self.recipe
        dataset = self._dataset()
        if self.kind == "tokenizer":
            return TokenizerTask(recipe, dataset, self.world.device)
        self.scan.require_captions(dataset.items)
        if self.kind == "scorer":
            return ScorerTask(recipe, dataset, self._vocabulary(dataset.captions), self.world)
        if self.kind == "critic":
            regions, texts = CriticTask.prepare(recipe, dataset, self.world.device)
            tokenizer = (self.tokenizer, self.tokenizer_folder) if self._takes_codes(recipe) else None
            return CriticTask(recipe, dataset, regions, self._vocabulary(texts), self.world.device, tokenizer)
        encoder = self._text_encoder()
        vocabulary = (
            PublishedVocabulary(encoder.tokenizer, examples_of(dataset.captions))
            if encoder
            else self._vocabulary(dataset.captions)
        )
        return GeneratorTask(recipe, dataset, vocabulary, self.tokenizer, self.tokenizer_folder, encoder)

    def _text_encoder(self) -> TextEncoder | None:
        """The copy in the run's folder or in that of `--init`, else the one that the recipe names."""
        if not (name := self.recipe.model.text_encoder):
            return None
        copies = (folder / text_encoder.FOLDER for folder in (self.run.folder, self.init) if folder)
        return TextEncoder(next((copy for copy in copies if copy.is_dir()), name), self.world.device)

    def _dataset(self) -> Dataset:
        data = self.recipe.data
        channels = 3
        if self.kind == "tokenizer" or self._takes_codes(self.recipe):
            channels = (self.recipe.model if self.kind == "tokenizer" else self.tokenizer.config).channels
        height, width = data.sides
        sketch = self.recipe.model.sketch if self.kind == "generator" else "none"
        if sketch == "labels" and sketch not in self.scan.sketch_kinds:
            raise StudioError(f"{self.scan.root} has no label maps; put x.labels.png or labels/x.png beside x.jpg")
        if sketch != "none" and len(self.scan.sketch_kinds) > 1:
            raise StudioError(f"{self.scan.root} has both sketches and label maps; a generator learns one kind")
        paired = sketch if sketch in self.scan.sketch_kinds else None
        how = Preparation(height, width, channels, data.fit, data.crops, data.fps, paired)
        dataset = load_dataset(self.scan, how, data.clip_frames)
        if self.kind == self.job.kinds[0]:
            captioned = sum(bool(item.captions) for item in dataset.items)
            clips = f" and {dataset.clips:,} clips" if dataset.clips else ""
            found = f"{len(dataset.items) - dataset.clips:,} pictures{clips}"
            say(f"{found}, {captioned:,} with captions, {len(dataset.skipped):,} skipped")
            for source, reason in list(dataset.skipped.items())[:5]:
                say(f"  skipped {source}: {reason}")
        return dataset

    def _vocabulary(self, texts: list[str]) -> Vocabulary:
        if (self.run.folder / store.CONFIG).is_file() and store.kind_of(self.run.folder) == self.kind:
            return Vocabulary.load(self.run.folder)
        if self.init:
            return Vocabulary.load(self.init).extended(texts)
        name, drafts = self.recipe.data.glossary, self.kind == "generator" and self.recipe.model.draft_width > 0
        if drafts and not name:
            raise StudioError("model.draft_width needs data.glossary, which lists the things to keep drafts of")
        if name and not (self.scan.root / name).is_file():
            raise StudioError(f"data.glossary names {name}, which is not in {self.scan.root}")
        glossary = Glossary.load(self.scan.root / name) if name else None
        return Vocabulary.train(texts, self.recipe.model.max_vocabulary, glossary, drafts)

    def _start_from_init(self, objective: Objective) -> None:
        assert self.init
        if (
            self.kind == "generator"
            and store.read_json(self.init / store.CONFIG)["tokenizer_hash"] != self.tokenizer.hash
        ):
            raise StudioError(f"{self.job.init} draws the codes of another tokenizer than {self.tokenizer_folder}")
        model, (weights, _) = objective.model, store.read_tensors(self.init / store.WEIGHTS)
        try:
            model.load_state_dict(model.grown_from(weights) if isinstance(model, Generator) else weights)
        except RuntimeError as error:
            detail = str(error).splitlines()[1].strip().partition(":")[0]
            raise StudioError(f"the weights of {self.job.init} do not fit this recipe and size ({detail})") from None

    def _engine(self, objective: Objective) -> Engine:
        train = self.recipe.train
        if train.deepspeed or self.world.size > 1:
            from genstudio.training.deepspeed_engine import DeepSpeedEngine

            return DeepSpeedEngine(objective, train, self.world)
        shapes = len(set(self.task.dataset.pixels.lengths[self.task.split.training] > 1))  # pictures, clips or both
        minutes, steps = WORTH_COMPILING.get(self.kind, (math.inf, math.inf))
        long = (train.minutes or 0) >= shapes * minutes or (train.steps or 0) >= shapes * steps
        able = self.world.device.type == "cuda" or (self.world.device.type == "cpu" and shutil.which("g++") is not None)
        return TorchEngine(objective, train, self.world, long and able if train.compile == "auto" else train.compile)
