"""A frozen vision model from the hub, as a source of features for perceptual losses and Fréchet distances."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from genstudio.errors import StudioError, one_line
from genstudio.files import store
from genstudio.models.pixels import to_float, without_alpha


class FeatureModel:
    """ResNet, DINOv2, ViT and the like, in transformers' format."""

    def __init__(self, name: str) -> None:
        import transformers

        self.name, folder = name, store.find_folder(name)
        try:
            settings = store.read_json(folder / "preprocessor_config.json")
            self.mean, self.std = (torch.tensor(settings[key])[:, None, None] for key in ("image_mean", "image_std"))
            model = transformers.AutoModel.from_pretrained(folder, use_safetensors=True, trust_remote_code=False)
        except Exception as error:  # transformers raises many kinds
            raise StudioError(f"cannot load {name} as a feature model: {one_line(error)}") from None
        self.model = getattr(model, "vision_model", model).eval().requires_grad_(False)

    def layers(self, pixels: Tensor) -> list[Tensor]:
        """Each layer's features, channels last, for floats [B, T, H, W, C] at their own size."""
        states = self._run(pixels, None).hidden_states
        return [state.movedim(1, -1) if state.ndim == 4 else state for state in states]

    @torch.no_grad()
    def picture_vectors(self, pixels: Tensor) -> Tensor:
        """Pooled features [B, D] at 224 px. A clip is the mean of its frames."""
        return self._run(pixels, 224).pooler_output.float().view(*pixels.shape[:2], -1).mean(1).cpu()

    def _run(self, pixels: Tensor, size: int | None) -> Any:
        frames = without_alpha(to_float(pixels)).flatten(0, 1).permute(0, 3, 1, 2)
        if size:
            frames = F.interpolate(frames, size, mode="bicubic", antialias=True).clamp(-1, 1)
        frames = ((frames + 1) / 2 - self.mean.to(frames.device)) / self.std.to(frames.device)
        return self.model.to(frames.device)(pixel_values=frames, output_hidden_states=size is None)
