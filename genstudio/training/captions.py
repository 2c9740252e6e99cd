"""The captions of a dataset's rows as ids, one picked at random each time a row is seen."""

import numpy as np
from torch import Tensor

from genstudio.data.dataset import Dataset
from genstudio.models.vocabulary import Vocabulary
from genstudio.progress import say


class Captions:
    def __init__(self, dataset: Dataset, vocabulary: Vocabulary, limit: int, trim: bool) -> None:
        """With `trim`, rows are only as long as the longest caption."""
        self.dataset, self.vocabulary = dataset, vocabulary
        lengths = np.fromiter(map(len, vocabulary.ids(dataset.captions)), int)
        self.limit = min(limit, max(1, int(lengths.max()))) if trim else limit
        if cut := int((lengths > limit).sum()):
            say(f"{cut:,} of {len(lengths):,} captions are longer than {limit} pieces and are cut (model.text_length).")

    def texts(self, rows: np.ndarray, chance: Tensor | None = None) -> list[str]:
        """With no `chance` [B], each row's first caption."""
        choices = [self.dataset.item(row).captions for row in rows.tolist()]
        picks = [0.0] * len(rows) if chance is None else chance.tolist()
        return [captions[int(pick * len(captions))] for captions, pick in zip(choices, picks, strict=True)]

    def ids(self, texts: list[str]) -> Tensor:
        return self.vocabulary.encode(texts, self.limit)
