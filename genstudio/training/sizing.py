"""Settings for a run that names no recipe, chosen from the data and from the time that it has."""

import math
from statistics import median
from typing import Any

import torch

from genstudio.data.items import Scan
from genstudio.data.prepare import header_of
from genstudio.files.footage import Footage
from genstudio.files.store import Kind
from genstudio.hardware import has_fast_bf16
from genstudio.settings import USUAL_FPS, USUAL_FRAMES
from genstudio.training.recipes import TrainConfig, read_recipe
from genstudio.training.world import World

# (width, layers) of generators from 0.4 to 300 million weights. A head is 64 wide.
GENERATORS = [(128, 2), (128, 4), (192, 4), (256, 4), (256, 6), (384, 8), (512, 12), (768, 16), (1024, 24)]
CODES_PER_WEIGHT = 6  # the largest generator is taken that can still see this many codes for each of its weights
# Operations that a whole `train all` needs before these sizes are worth their fourfold cost.
AFFORDS = {128: 2e16, 256: 1e18}


def operations_per_second(world: World) -> float:
    """What training sustains, roughly. A fixed estimate, so that equal machines size their models alike."""
    if world.device.type == "cpu":
        return world.size * torch.get_num_threads() * (1.5e11 if has_fast_bf16(world.device) else 5e10)
    return world.size * (1.5e13 if world.device.type == "cuda" else 1e12)


def some_headers(scan: Scan) -> list[Footage]:
    return list(filter(None, map(header_of, scan.items[:: max(1, len(scan.items) // 64)])))


def usual_frames(headers: list[Footage]) -> int:
    return USUAL_FRAMES if 2 * sum(each.is_clip for each in headers) > len(headers) else 1


def usual_fps(headers: list[Footage], frames: int) -> float:
    """8 frames a second, or fewer if the clips have fewer, or more if they would be too short to fill a window."""
    timed = [(each.rate, each.count / each.rate) for each in headers if each.rate and each.count]
    if not timed or frames == 1:
        return USUAL_FPS
    rate, seconds = map(median, zip(*timed, strict=True))
    return round(max(0.01, min(rate, max(USUAL_FPS, frames / seconds))), 2)


def picture_size(headers: list[Footage], config: TrainConfig, world: World) -> int:
    """64 px, or less for pictures that are smaller, or more where both the pictures and the time allow."""
    side = median([min(each.size) for each in headers] or [64])
    operations = 6 * 60 * (config.minutes or 0) * operations_per_second(world)  # a tokenizer gets a sixth of the time
    larger = [size for size, needs in AFFORDS.items() if side >= size and operations >= needs]
    return max(larger, default=min(64, max(16, 4 * math.ceil(side / 4))))


def sized_settings(
    kind: Kind, size: tuple[int, int], frames: int, count: int, config: TrainConfig, world: World
) -> dict[str, Any]:
    """For `count` items of `frames` frames of `size`, which for a generator is in codes."""
    scale = world.size * (1 if world.device.type == "cpu" else 4)
    if kind == "tokenizer":
        recipe = read_recipe(kind, "256px" if min(size) >= 256 else "128px" if min(size) >= 128 else "64px")
        if any(side % recipe["model.stride"] for side in size):
            recipe = read_recipe(kind, "64px")
        return recipe | {"train.batch_size": recipe["train.batch_size"] * scale * (2 if max(size) <= 32 else 1)}
    if kind == "critic":
        recipe = read_recipe(kind, "small")
        return recipe | {"train.batch_size": scale * recipe["train.batch_size"] // (1 if frames == 1 else 4)}
    if kind == "scorer":
        batch = 2 ** round(math.log2(min(128, max(8, count))))
        return read_recipe(kind, "small") | {
            "model.size": 32 if max(size) <= 32 else 64,
            "train.batch_size": batch * scale,
        }
    codes = frames * size[0] * size[1]
    batch = scale * 2 ** round(math.log2(min(64, max(4 if frames == 1 else 2, 4096 / codes))))
    if config.minutes:
        weights = math.sqrt(60 * config.minutes * operations_per_second(world) / (6 * CODES_PER_WEIGHT))
        weights = min(weights, max(1e6, 20 * count * codes))  # little data needs few weights, however long the time
    else:
        weights = 3.2e6  # the same on every machine, as a budget in steps is
    width, layers = max((each for each in GENERATORS if 12 * each[0] ** 2 * each[1] <= weights), default=GENERATORS[0])
    model = {"model.width": width, "model.layers": layers, "model.heads": width // 64}
    return read_recipe(kind, "small" if frames == 1 else "video") | model | {"train.batch_size": batch}
