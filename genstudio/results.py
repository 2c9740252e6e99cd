"""A finished picture, with all that it takes to draw it again."""

import io
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image
from PIL.PngImagePlugin import PngInfo
from torch import Tensor

from genstudio.errors import StudioError
from genstudio.files.disk import write_whole
from genstudio.files.parameters import CHUNK, format_parameters
from genstudio.models.pixels import to_image
from genstudio.settings import Settings


@dataclass(frozen=True, eq=False)
class Result:
    prompt: str
    seed: int  # its own: with this seed and one candidate, it comes back alone
    score: float | None  # the reranker's cosine between picture and prompt
    settings: Settings
    model_hash: str
    precision: str
    pixels: Tensor = field(repr=False)  # bytes, [T, H, W, C]
    codes: Tensor = field(repr=False)  # [T, h, w, P]

    @property
    def image(self) -> Image.Image:
        return to_image(self.pixels)

    def record(self) -> dict[str, Any]:
        """As a manifest lists it."""
        return {
            "prompt": self.prompt,
            "seed": self.seed,
            "score": self.score,
            "model_hash": self.model_hash,
            **asdict(self.settings),
            "precision": self.precision,
        }

    def png(self) -> bytes:
        """The picture, with its settings in the `parameters` chunk."""
        frames, height, width, _ = self.pixels.shape
        if frames > 1:
            raise StudioError(f"a PNG cannot hold {frames} frames; they are in the result's `pixels`")
        others: dict[str, object] = {
            "Size": f"{width}x{height}",
            "Model hash": self.model_hash,
            "Precision": self.precision,
        }
        info, file = PngInfo(), io.BytesIO()
        info.add_text(CHUNK, format_parameters(self.prompt, self.seed, self.settings, others))
        self.image.save(file, "PNG", pnginfo=info)
        return file.getvalue()

    def save(self, path: str | Path) -> Path:
        path = Path(path)
        if path.suffix.lower() != ".png":
            raise StudioError(f"{path} must end in .png to keep the settings; for other formats, use result.image.save")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, self.png())
        return path

    def _repr_png_(self) -> bytes:
        return self.png()
