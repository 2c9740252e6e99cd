"""A finished picture or clip, with all that it takes to draw it again."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, get_args

from PIL import Image
from torch import Tensor

from genstudio.errors import StudioError
from genstudio.files.disk import write_whole
from genstudio.files.parameters import format_parameters
from genstudio.files.saving import Format, encode_frames
from genstudio.models.pixels import to_image, to_images
from genstudio.settings import Settings


@dataclass(frozen=True, eq=False)
class Result:
    prompt: str
    seed: int  # its own: with this seed and one candidate, it comes back alone
    score: float | None  # the reranker's cosine between the prompt and the picture, or the mean of a clip's frames
    settings: Settings
    model_hash: str
    precision: str
    fps: float
    given: dict[str, Any]  # the digests of the files that came with the request, and how they were used
    pixels: Tensor = field(repr=False)  # bytes, [T, H, W, C]
    codes: Tensor = field(repr=False)  # [T, h, w, P]

    @property
    def image(self) -> Image.Image:
        """The picture, or the first frame."""
        return to_image(self.pixels)

    @property
    def frames(self) -> list[Image.Image]:
        return to_images(self.pixels)

    @property
    def is_clip(self) -> bool:
        return len(self.pixels) > 1

    def record(self) -> dict[str, Any]:
        """As a manifest lists it."""
        return {
            "prompt": self.prompt,
            "seed": self.seed,
            "score": self.score,
            "model_hash": self.model_hash,
            **asdict(self.settings),
            "precision": self.precision,
            **({"frames": len(self.pixels), "fps": self.fps} if self.is_clip else {}),
            **self.given,
        }

    def encoded(self, kind: Format) -> bytes:
        """The bytes of a file that carries the settings. A clip as PNG is an APNG."""
        frames, height, width, _ = self.pixels.shape
        others: dict[str, object] = {"Frames": frames, "Size": f"{width}x{height}"}
        others |= {"Model hash": self.model_hash, "Precision": self.precision}
        others |= {name.capitalize(): value for name, value in self.given.items()}
        text = format_parameters(self.prompt, self.seed, self.settings, others)
        return encode_frames(self.pixels.numpy(), kind, self.fps, text)

    def png(self) -> bytes:
        return self.encoded("png")

    def save(self, path: str | Path) -> Path:
        path = Path(path)
        if (kind := path.suffix.lower()[1:]) not in get_args(Format):
            raise StudioError(f"{path} must end in .png, .mp4, .gif or .webp; for other formats, use result.image.save")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, self.encoded(kind))  # type: ignore[arg-type]
        return path

    def _repr_png_(self) -> bytes:
        return self.png()
