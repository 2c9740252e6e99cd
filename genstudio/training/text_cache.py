"""A frozen text encoder's vectors for every caption, computed once and kept beside the pictures' cache."""

import hashlib
from collections.abc import Sequence

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from genstudio.files.disk import replacing
from genstudio.models.text_encoder import TextEncoder
from genstudio.models.vocabulary import PAD
from genstudio.progress import tracked
from genstudio.training.captions import Captions

AT_ONCE = 64  # captions


class TextCache:
    def __init__(self, captions: Captions, encoder: TextEncoder, encoder_hash: str) -> None:
        texts, folder = sorted(captions.dataset.captions, key=len), captions.dataset.folder
        batches = [texts[start : start + AT_ONCE] for start in range(0, len(texts), AT_ONCE)]
        lengths = torch.cat([(captions.ids(some) != PAD).sum(1) for some in batches]).numpy()
        self._runs = dict(zip(texts, zip(lengths.cumsum() - lengths, lengths, strict=True), strict=True))
        self._length, shape = 1 + captions.limit, (int(lengths.sum()), encoder.width)
        kind = f"{encoder_hash}-{captions.limit}"
        path = folder / f"{kind}-{hashlib.sha256(ascii(texts).encode()).hexdigest()[:20]}.text"
        with FileLock(folder / "lock"):
            if not path.is_file() or path.stat().st_size != 2 * shape[0] * shape[1]:
                for stale in folder.glob(f"{kind}-*.text"):
                    stale.unlink()
                with replacing(path) as scratch, scratch.open("wb") as file:
                    for ids in map(captions.ids, tracked(batches, "Reading captions")):
                        ids = ids[:, (ids != PAD).any(0)]
                        file.write(encoder.read(ids).cpu()[ids != PAD].half().numpy().data)
            self._table = np.memmap(path, np.float16, "r", shape=shape)

    def __getitem__(self, texts: Sequence[str]) -> Tensor:
        """[B, L, width]."""
        vectors = np.zeros((len(texts), self._length, self._table.shape[1]), np.float32)
        for row, (start, length) in zip(vectors, map(self._runs.__getitem__, texts), strict=True):
            row[:length] = self._table[start : start + length]
        return torch.from_numpy(vectors)
