"""Read another program's checkpoint without running any of it."""

import pickle
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from genstudio.errors import StudioError, one_line
from genstudio.files import store

# The classes that the known formats name beside their tensors. Each is read as an `Inert`.
STOOD_IN_FOR = (
    "argparse.Namespace",
    *(
        f"{package}.callbacks.{name}"
        for package in ("pytorch_lightning", "lightning.pytorch")
        for name in ("model_checkpoint.ModelCheckpoint", "early_stopping.EarlyStopping")
    ),
    *(f"dall_e.{name}" for name in ("encoder.Encoder", "encoder.EncoderBlock", "utils.Conv2d")),
    *(f"dall_e.decoder.{name}" for name in ("Decoder", "DecoderBlock")),
    *(f"torch.nn.modules.{name}" for name in ("container.Sequential", "activation.ReLU", "linear.Identity")),
    *(f"torch.nn.modules.{name}" for name in ("pooling.MaxPool2d", "upsampling.Upsample")),
)


class Inert:
    """Holds the attributes that a pickle gives it, and does nothing."""


def read_checkpoint(path: Path) -> Any:
    if path.suffix.lower() == ".safetensors":
        return store.read_tensors(path)[0]
    path.open("rb").close()  # a file that is missing or forbidden is not a damaged one
    try:
        with torch.serialization.safe_globals([(Inert, name) for name in STOOD_IN_FOR]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file raises many kinds
        if isinstance(error, pickle.UnpicklingError) and (asked := re.search(r"GLOBAL ([\w.]+)", str(error))):
            raise StudioError(f"{path} asks for {asked[1][:80]}, which could run code, so it is refused") from None
        cause = "" if isinstance(error, pickle.UnpicklingError) else f" ({one_line(error).partition('. ')[0][:100]})"
        raise StudioError(f"{path} is truncated or damaged, or is no PyTorch checkpoint{cause}") from None


def weights_of(module: Inert, prefix: str) -> dict[str, Tensor]:
    """The state dict of a pickled module."""
    found = {prefix + name: value for name, value in vars(module)["_parameters"].items()}
    for name, child in vars(module)["_modules"].items():
        found |= weights_of(child, f"{prefix}{name}.")
    return found


def under(prefix: str, weights: dict[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): value for name, value in weights.items() if str(name).startswith(prefix)}


def renamed(weights: dict[str, Tensor], *rules: tuple[str, Any]) -> dict[str, Tensor]:
    """Each rule is a regular expression and its replacement."""
    for pattern, replacement in rules:
        weights = {re.sub(pattern, replacement, name): value for name, value in weights.items()}
    return weights
