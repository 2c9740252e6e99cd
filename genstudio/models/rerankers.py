"""Rerankers: the project's own scorer, or any CLIP or SigLIP through transformers, behind one interface."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from genstudio.errors import StudioError, one_line
from genstudio.files import store
from genstudio.hardware import pick_dtype
from genstudio.models.pixels import to_bytes, to_float, without_alpha
from genstudio.models.scorer import Scorer


class Reranker(Protocol):
    """Gives unit vectors [B, D] on the CPU. A picture's score for a text is the cosine between the two."""

    name: str  # tells it from every other

    def picture_vectors(self, pixels: Tensor) -> Tensor:
        """For pixels [B, T, H, W, C]. A clip gives the mean of its frames' vectors, and so of their cosines."""

    def text_vectors(self, texts: Sequence[str]) -> Tensor: ...


class PublishedScorer:
    """A CLIP or SigLIP in transformers' format. Only safetensors are read, and no code comes with the model."""

    BATCH = 16

    def __init__(self, folder: Path, name: str, device: torch.device) -> None:
        import transformers

        self.name = name
        try:
            self.processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=False)
            self.model = transformers.AutoModel.from_pretrained(
                folder, dtype=pick_dtype("auto", device), use_safetensors=True, trust_remote_code=False
            )
        except Exception as error:  # transformers raises many kinds
            raise StudioError(f"cannot load {name} as a reranker: {one_line(error)}") from None
        if not (hasattr(self.model, "get_image_features") and hasattr(self.model, "get_text_features")):
            raise StudioError(f"{name} is a {type(self.model).__name__}; a reranker must be a CLIP or SigLIP")
        self.model.to(device).eval()

    @torch.no_grad()
    def picture_vectors(self, pixels: Tensor) -> Tensor:
        vectors = []
        for frames in to_bytes(without_alpha(to_float(pixels.cpu()))).flatten(0, 1).split(self.BATCH):
            inputs = self.processor(images=[Image.fromarray(frame.numpy()) for frame in frames], return_tensors="pt")
            vectors.append(
                self.model.get_image_features(**inputs.to(self.model.device, self.model.dtype)).pooler_output
            )
        frames = F.normalize(torch.cat(vectors).float().cpu(), dim=-1)
        return frames.unflatten(0, pixels.shape[:2]).mean(1)

    @torch.no_grad()
    def text_vectors(self, texts: Sequence[str]) -> Tensor:
        # SigLIP reads its last position, so it must be padded to the length that it was trained at.
        length = self.model.config.text_config.max_position_embeddings
        inputs = self.processor(
            text=list(texts), padding="max_length", truncation=True, max_length=length, return_tensors="pt"
        )
        return F.normalize(
            self.model.get_text_features(**inputs.to(self.model.device)).pooler_output.float(), dim=-1
        ).cpu()


def load_reranker(name: str | Path, device: torch.device) -> Reranker:
    """From a folder or a hub id."""
    folder = store.find_part(name, "scorer")
    return Scorer.load(folder, device) if store.kind_of(folder) else PublishedScorer(folder, str(name), device)
