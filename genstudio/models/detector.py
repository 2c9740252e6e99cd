"""Boxed regions, and a DETR or another detector from the hub that finds them."""

from typing import NamedTuple

import torch
from PIL import Image

from genstudio.errors import StudioError, one_line, require
from genstudio.files import store

SURE = 0.5


class Region(NamedTuple):
    box: tuple[float, ...]  # left, top, width and height, in the upright picture's own pixels
    tag: str = ""


class Detector:
    def __init__(self, name: str, device: torch.device) -> None:
        import transformers

        folder = store.find_folder(name)
        try:
            self.processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
            self.model = transformers.AutoModelForObjectDetection.from_pretrained(
                folder, use_safetensors=True, trust_remote_code=False
            )
        except Exception as error:  # transformers raises many kinds
            if isinstance(error, ImportError) and "timm" in str(error):
                require("timm", f"{name} needs")
            raise StudioError(f"cannot load {name} as a detector: {one_line(error)}") from None
        self.model.to(device).eval()

    @torch.no_grad()
    def __call__(self, image: Image.Image) -> tuple[Region, ...]:
        """The surest first."""
        outputs = self.model(**self.processor(images=[image], return_tensors="pt").to(self.model.device))
        (found,) = self.processor.post_process_object_detection(outputs, SURE, [image.size[::-1]])
        order, names = found["scores"].argsort(descending=True), self.model.config.id2label
        return tuple(
            Region((left, top, right - left, bottom - top), names[label])
            for (left, top, right, bottom), label in zip(
                found["boxes"][order].tolist(), found["labels"][order].tolist(), strict=True
            )
        )
