"""A frozen text encoder from the hub, which reads prompts for a generator whose captions are too few to teach it."""

import hashlib
import shutil
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor

from genstudio.errors import StudioError, one_line
from genstudio.files import store
from genstudio.models.published_text import OFFSET, PublishedVocabulary
from genstudio.models.transformer import norm
from genstudio.models.vocabulary import PAD

FOLDER = "text_encoder"  # inside a generator's


class TextEncoder:
    """Only safetensors are read, and no code comes with the model."""

    def __init__(self, name: str | Path, device: torch.device) -> None:
        import transformers

        folder = store.find_folder(name)
        try:
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            listed = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING  # which leaves a T5's decoder out
            self.model = (transformers.AutoModelForTextEncoding if listed else transformers.AutoModel).from_pretrained(
                folder, dtype=torch.float32, use_safetensors=True, trust_remote_code=False
            )
            self.model.to(device).eval().requires_grad_(False)
            self.width: int = self.model.config.hidden_size
            self.read(PublishedVocabulary(self.tokenizer).encode(["a"], 4))
        except Exception as error:  # transformers raises many kinds
            raise StudioError(f"cannot load {name} as a text encoder: {one_line(error)[:200]}") from None
        self._alone = lru_cache(256)(lambda ids: self.read(torch.tensor([ids]))[0])

    def hash(self) -> str:
        """Of the weights that a text passes through. A pooler may be absent from the files, and so random."""
        digest = hashlib.sha256(ascii(sorted(self.tokenizer.get_vocab().items())).encode())
        for name, weight in sorted(self.model.state_dict().items()):
            if "pooler" not in name:
                digest.update(weight.cpu().contiguous().numpy().data)
        return digest.hexdigest()[:12]

    def save(self, folder: Path) -> None:
        """Whole or not at all."""
        scratch = folder.with_name(f".{folder.name}.partial")
        self.model.save_pretrained(scratch)
        self.tokenizer.save_pretrained(scratch)
        for path in scratch.glob("*.safetensors"):  # which is written for the owner alone
            shutil.copymode(scratch / store.CONFIG, path)
        scratch.replace(folder)

    @torch.no_grad()
    def read(self, ids: Tensor) -> Tensor:
        """Vectors [B, L, width] for a `PublishedVocabulary`'s ids. They are zero at the start and at padding."""
        ids = ids.to(self.model.device)
        vectors, real = torch.zeros(*ids.shape, self.width, device=ids.device), ids[:, 1:] != PAD
        if (rows := real.any(1)).any():
            own = (ids[rows, 1:] - OFFSET).clamp_min(0)
            hidden = self.model(input_ids=own, attention_mask=real[rows].long()).last_hidden_state
            vectors[rows, 1:] = (norm(hidden) * real[rows, :, None]).half().float()  # as the cache holds them
        return vectors

    def __call__(self, ids: Tensor) -> Tensor:
        """The same row by row, so that a prompt's vectors do not depend on its batch."""
        return torch.stack([self._alone(tuple(row)) for row in ids.tolist()])
