"""`--dry-run`: the weights of a job's models and the memory that each device will need, with nothing trained."""

from pathlib import Path
from typing import Any, get_args

import torch
from torch import nn

from genstudio.data.items import Scan
from genstudio.data.scan import scan
from genstudio.hardware import pick_device, pick_dtype
from genstudio.models.critic_config import Skill
from genstudio.models.fusion import Fusion
from genstudio.models.generator import Generator
from genstudio.models.generator_config import GeneratorSpec
from genstudio.models.scorer import Clip, ScorerSpec
from genstudio.models.tokenizer import Tokenizer
from genstudio.models.tokenizer_config import TokenizerSpec
from genstudio.training.critic_task import critic_spec
from genstudio.training.deepspeed_config import deepspeed_config
from genstudio.training.engine import parameter_groups
from genstudio.training.job import Job
from genstudio.training.stage import Stage
from genstudio.training.world import World

GB = 2**30


def estimate(job: Job, ranks: int) -> list[dict[str, Any]]:
    """One row for each model. Text embeddings are counted at the largest vocabulary that the recipe allows."""
    data = Path(job.data).expanduser()
    found = scan(data, job.folder("generator")) if data.exists() else Scan(data)
    world, rows, planned = World(pick_device(), 0, ranks), [], None
    for kind in job.kinds:
        stage = Stage(job, kind, found, world)
        if planned is not None:
            stage.tokenizer = planned
        recipe = stage.recipe
        if kind == "tokenizer":
            planned = Tokenizer(TokenizerSpec(recipe.model, recipe.data.sides))
        model = planned if planned and kind == "tokenizer" else _empty_model(stage)
        rows.append({"kind": kind, "size": recipe.data.sides, "ranks": ranks, **_memory(model, recipe, world)})
    return rows


def describe(row: dict[str, Any]) -> list[str]:
    parts = ", ".join(f"{name} {size:.2f}" for name, size in row["device_gb"].items())
    (height, width), batch = row["size"], f"{row['ranks']} × {row['per_pass']} pictures a pass"
    return [
        f"{row['kind']}: {row['weights']:,} weights, {width}×{height} px, {batch}",
        f"  on each device, about {sum(row['device_gb'].values()):.2f} GB: {parts}",
        f"  in host memory for each rank, {row['host_gb']:.2f} GB: one whole model, and what is offloaded",
    ]


def _empty_model(stage: Stage) -> nn.Module:
    config, (height, width) = stage.recipe.model, stage.recipe.data.sides
    if stage.kind == "scorer":
        with torch.device("meta"):
            return Clip(ScorerSpec(config, config.max_vocabulary))
    if stage.kind == "critic":
        own = stage.tokenizer if config.input == "codes" else None
        with torch.device("meta"):
            return Fusion(
                critic_spec(stage.recipe, config.max_vocabulary, stage.recipe.data.clip_frames, get_args(Skill), own)
            )
    tokenizer = stage.tokenizer
    codebooks = tuple((len(codebook), codebook.shape[1]) for codebook in tokenizer.codebooks)
    rows, columns = height // tokenizer.stride, width // tokenizer.stride
    with torch.device("meta"):
        return Generator(GeneratorSpec(config, rows, columns, codebooks, config.max_vocabulary, "", tokenizer.stride))


def _activations(model: nn.Module, recipe: Any, element: int) -> float:
    """Bytes that one picture's forward pass keeps for the backward pass, by a count of the large tensors."""
    config, (height, width), again = recipe.model, recipe.data.sides, recipe.train.checkpoint_activations
    if isinstance(model, Tokenizer):
        widths = (
            config.encoder_blocks * config.encoder_width * (1 + config.parts) / 2
            + config.decoder_blocks * config.decoder_width
        )
        logits = sum(quantizer.size for quantizer in config.quantizers if quantizer.kind != "fsq")
        return (
            height
            * width
            * (recipe.data.clip_frames if config.time_stride > 1 else 1)
            * (32 * config.channels + (element * (2 if again else 4) * widths + 16 * logits) / config.stride**2)
        )
    if isinstance(model, Fusion):  # a picture has about four rows of text
        tokens = config.regions if config.input == "regions" else model.spec.grid[0] * model.spec.grid[1]
        stream = model.spec.frames * tokens + config.text_length
        layers = (2 if again else config.layers) * stream * config.width * (32 + element * (7 + 2 * config.mlp_ratio))
        return 4 * (layers + 12 * config.text_length * config.max_vocabulary) + 48 * model.spec.frames * height * width
    if isinstance(model, Generator):
        stream = config.frames * model.spec.rows * model.spec.columns + config.text_length
        layer = stream * config.width * (32 + element * (7 + 2 * config.mlp_ratio))
        layers = layer + 4 * config.layers * stream * config.width if again else config.layers * layer
        return layers + 12 * stream * sum(size for size, _ in model.spec.codebooks)
    return (
        2 * config.size**2 * (24 + element * config.picture_width / 2)
        + config.layers * config.text_length * config.width * 64
    )


def _memory(model: nn.Module, recipe: Any, world: World) -> dict[str, Any]:
    train = recipe.train
    zero = deepspeed_config(train, world.size, False)["zero_optimization"] if train.deepspeed or world.size > 1 else {}
    stage = zero.get("stage", 0)
    hidden, others = (sum(parameter.numel() for parameter in group) for group in parameter_groups(model))
    whole = 4 * (hidden + others)
    moments = 4 * (hidden * (1 if train.optimizer == "muon" else 2) + 2 * others)
    shared = {
        "weights": whole / (world.size if stage >= 3 else 1),
        "gradients": whole / (world.size if stage >= 2 else 1),
        "optimizer": (moments + whole) / world.size if stage else moments,  # ZeRO keeps its own copy of its share
    }
    offloaded = [
        name for name, key in (("optimizer", "offload_optimizer"), ("weights", "offload_param")) if key in zero
    ]
    host = whole + sum(shared[name] for name in offloaded)
    shared |= dict.fromkeys(offloaded, 0.0)
    if stage >= 3:  # the layers in use are whole
        shared["weights"] += min(whole, 16 * max(parameter.numel() for parameter in model.parameters()))
    per_pass = train.batch_size // (world.size * train.accumulate)
    shared["activations"] = per_pass * _activations(model, recipe, pick_dtype(train.precision, world.device).itemsize)
    sizes = {name: round(size / GB, 3) for name, size in shared.items()}
    return {"weights": hidden + others, "per_pass": per_pass, "device_gb": sizes, "host_gb": round(host / GB, 3)}
