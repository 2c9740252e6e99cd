"""Run a job: check it, claim its folder, and train its models one after another."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from genstudio.data.scan import scan
from genstudio.errors import StudioError, require
from genstudio.files import store
from genstudio.files.runs import RUN
from genstudio.hardware import keep_freed_memory
from genstudio.training.deepspeed_config import deepspeed_config
from genstudio.training.job import Job
from genstudio.training.recipes import build_recipe
from genstudio.training.run import claimed
from genstudio.training.stage import Stage
from genstudio.training.world import World


def check(job: Job, ranks: int) -> list[Any]:
    """Refuse what is wrong with any of the job's recipes before the first model trains. Gives them, unsized."""
    recipes = [build_recipe(kind, job.settings(kind)) for kind in job.kinds]
    for recipe in recipes:
        if ranks > 1 or recipe.train.deepspeed:
            require("deepspeed", "--nproc and train.deepspeed need")
            deepspeed_config(recipe.train, ranks, bf16=False)
        if recipe.train.tensorboard:
            require("tensorboard", "train.tensorboard needs")
    return recipes


def run_job(job: Job) -> World:
    """Do this process's part of `job`."""
    recipes, out = check(job, World.launched_size()), job.folder("generator")
    with ExitStack() as stack:
        world = stack.enter_context(
            World.joined(recipes[0].train.device, any(each.train.deepspeed for each in recipes))
        )
        found = world.each(lambda: scan(Path(job.data).expanduser(), out, recipes[-1].data.caption_column))
        if job.kind != "tokenizer":
            found.require_captions(found.items)
        keep_freed_memory(training=True)
        stack.enter_context(torch.random.fork_rng([]))
        world.first(lambda: stack.enter_context(claimed(out)))
        if job.kind == "all" and (out / RUN).is_file() and (other := store.read_json(out / RUN)["kind"]) != "generator":
            raise StudioError(f"{out} holds the run of a {other}; choose a new folder")
        stages = {kind: Stage(job, kind, found, world) for kind in job.kinds}
        for kind, stage in stages.items():
            folder = job.folder(kind)
            if kind == "tokenizer" and _serves_a_generator(folder):
                if job.kind == "all":
                    world.each(stages["generator"].check_resumable)
                    continue
                raise StudioError(f"the generator in {folder.parent} depends on {folder}; train a copy, with --init")
            if folder != out:
                world.first(lambda: stack.enter_context(claimed(folder)))  # noqa: B023
            stage.train()
    return world


def _serves_a_generator(folder: Path) -> bool:
    """More training would change the codes under that generator."""
    folder = folder.resolve()
    described = [path for path in (folder.parent / store.CONFIG, folder.parent / RUN) if path.is_file()]
    return folder.name == "tokenizer" and any(store.read_json(path).get("kind") == "generator" for path in described)
