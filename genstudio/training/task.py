"""What the loop needs to know about a kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import Image
from torch import Tensor, nn

from genstudio.data.dataset import Dataset
from genstudio.data.split import Split
from genstudio.files.store import Kind
from genstudio.training.batches import Draw

Tensors = dict[str, Tensor]


class Objective(nn.Module):
    """A network with its loss, which has an optimizer to itself.

    Called with a batch, it gives "loss" and any other scalars to log. What else it gives joins the batch of the
    objectives after it, as an adversary needs the pictures that the tokenizer made.
    """

    # If set, it is given the whole weights of the model before each step.
    follow: Callable[[Tensors], object] | None = None

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model


class Task(ABC):
    kind: ClassVar[Kind]
    dataset: Dataset
    split: Split

    @abstractmethod
    def objectives(self) -> dict[str, Objective]:
        """Freshly initialised. The first is named "model", and is the one that gets exported."""

    @abstractmethod
    def batch(self, draw: Draw, progress: float) -> Tensors:
        """`progress` is the share of the budget that is spent."""

    @abstractmethod
    def export(self, folder: Path, weights: Tensors) -> None:
        """Make `folder` a model with these weights."""

    @abstractmethod
    def review(self, folder: Path) -> tuple[dict[str, float], Image.Image]:
        """Held-out metrics and a preview sheet for the model just exported, loaded the way a user loads it."""

    def depends_on(self) -> dict[str, object]:
        """Beyond the recipe and the data, what a resumed run must find unchanged."""
        return {}

    def preview_rows(self, count: int) -> np.ndarray:
        """The same rows at every save: held-out ones for up to half, after training ones."""
        held_out = self.split.held_out[np.random.default_rng(0).permutation(len(self.split.held_out))[: count // 2]]
        return np.concatenate(
            [np.random.default_rng(0).permutation(np.unique(self.split.training))[: count - len(held_out)], held_out]
        )
