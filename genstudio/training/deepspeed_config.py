"""DeepSpeed's settings: how to share out the work comes from a JSON file, and what to compute from the recipe."""

import json
from pathlib import Path
from typing import Any

from genstudio.errors import StudioError, one_line
from genstudio.files.disk import read_text
from genstudio.training.engine import BETAS, EPSILON
from genstudio.training.muon import MOMENTUM
from genstudio.training.recipes import BUNDLED, TrainConfig

DEFAULT = "zero1"
FROM_THE_RECIPE = {
    "train_batch_size": "train.batch_size",
    "train_micro_batch_size_per_gpu": "train.batch_size",
    "gradient_accumulation_steps": "train.accumulate",
    "gradient_clipping": "train.clip",
    "optimizer": "train.optimizer",
    "scheduler": "train.warmup and train.cooldown",
    "activation_checkpointing": "train.checkpoint_activations",
    **dict.fromkeys(("bf16", "fp16", "amp", "torch_autocast"), "train.precision"),
}


def deepspeed_config(train: TrainConfig, ranks: int, bf16: bool) -> dict[str, Any]:
    settings = _read(train.deepspeed or DEFAULT)
    zero = settings.setdefault("zero_optimization", {})
    for offload in (zero.get("offload_optimizer") or {}, zero.get("offload_param") or {}):
        if offload.get("device") == "nvme" or offload.get("ratio", 1) != 1:
            raise StudioError("offload must be whole and to the CPU; state on NVMe or split by a ratio cannot be saved")
    parameters = {"lr": train.adamw_lr, "betas": list(BETAS), "eps": EPSILON, "torch_adam": True}
    if train.optimizer == "muon":
        if train.clip and zero.get("stage"):
            raise StudioError(
                "under ZeRO, DeepSpeed clips Muon's finished update, which stalls training; set train.clip=0"
            )
        parameters |= {"muon_lr": train.muon_lr, "momentum": MOMENTUM, "ns_method": "standard" if bf16 else "gram"}
        zero["reduce_scatter"] = False  # Muon needs each gradient whole
    # Its default buckets take 2 GB each, whatever the size of the model.
    settings["zero_optimization"] = {"reduce_bucket_size": 2**24, "allgather_bucket_size": 2**24, **zero}
    return settings | {
        "train_batch_size": train.batch_size,
        "train_micro_batch_size_per_gpu": train.batch_size // (ranks * train.accumulate),
        "gradient_accumulation_steps": train.accumulate,
        "gradient_clipping": train.clip,  # its own default is 1
        "optimizer": {"type": "Muon" if train.optimizer == "muon" else "AdamW", "params": parameters},
        # DeepSpeed's `bf16` would round the codebooks along with the weights.
        "torch_autocast": {"enabled": bf16, "dtype": "bfloat16", "lower_precision_safe_modules": []},
        "steps_per_print": 2**62,
    }


def _read(name: str) -> dict[str, Any]:
    path, bundled = (
        Path(name).expanduser(),
        {path.stem: path for path in sorted(BUNDLED.glob("configs/deepspeed/*.json"))},
    )
    if not path.is_file() and name not in bundled:
        raise StudioError(f"{name} is neither a file nor bundled DeepSpeed settings ({', '.join(bundled)})")
    try:
        settings = dict(json.loads(read_text(path if path.is_file() else bundled[name])))
    except (ValueError, TypeError) as error:
        raise StudioError(f"{name} is not a JSON object: {one_line(error)}") from None
    for key in settings.keys() & FROM_THE_RECIPE.keys():
        raise StudioError(f"{name} sets {key}, which comes from the recipe; remove it and use {FROM_THE_RECIPE[key]}")
    return settings
