"""The vocabulary: text to ids, through a byte-level Hugging Face tokenizer, so that any script can be typed."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import tokenizers
import torch
from torch import Tensor

from genstudio.config import Config, parse
from genstudio.errors import StudioError, one_line
from genstudio.files import store
from genstudio.files.disk import write_whole

PAD, START = 0, 1
EXAMPLES = 6
MAX_CHARACTERS = 2000  # what is read of one prompt or caption
# Chinese and Japanese put no spaces between words, so each character counts as one. So does an emoji.
WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff\u2600-\u27bf\U0001f000-\U0001faff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")

LATIN_WORD = re.compile(r"\b[a-z]+\b")


class Learned(Config, frozen=True):
    """What the training captions held: a model's `words.json`."""

    words: tuple[str, ...]
    ids: tuple[int, ...]
    examples: tuple[str, ...] = ()  # a few of the captions, to show what to type


def _normalised(text: str) -> str:
    return unicodedata.normalize("NFKC", text[:MAX_CHARACTERS]).lower()


def words_in(text: str) -> list[str]:
    return WORD.findall(_normalised(text))


class Vocabulary:
    def __init__(self, pieces: tokenizers.Tokenizer, learned: Learned) -> None:
        self._pieces, self._learned = pieces, learned
        self._pieces.encode_special_tokens = True  # a typed "<pad>" is text like any other
        self.examples = learned.examples
        self._words, self._ids = frozenset(learned.words), frozenset(learned.ids)

    @classmethod
    def train(cls, captions: Sequence[str], size: int) -> "Vocabulary":
        normalizers, splitters = tokenizers.normalizers, tokenizers.pre_tokenizers
        pieces = tokenizers.Tokenizer(tokenizers.models.BPE())
        pieces.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
        # A word is the same piece after a quote or a hyphen as after a space.
        pieces.pre_tokenizer = splitters.Sequence(
            [splitters.BertPreTokenizer(), splitters.ByteLevel(add_prefix_space=True)]
        )
        pieces.decoder = tokenizers.decoders.ByteLevel()
        trainer = tokenizers.trainers.BpeTrainer(
            vocab_size=size,
            special_tokens=["<pad>", "<start>"],
            initial_alphabet=splitters.ByteLevel.alphabet(),
            show_progress=False,
        )
        pieces.train_from_iterator((caption[:MAX_CHARACTERS] for caption in captions), trainer)
        return cls(pieces, Learned((), ())).extended(captions)

    def extended(self, captions: Sequence[str]) -> "Vocabulary":
        """The same ids, for a model that also learns from `captions`."""
        words = self._words.union(word for caption in captions for word in words_in(caption))
        ids = self._ids.union(piece for row in self._split(captions) for piece in row)
        examples = tuple(caption[:200] for caption in captions[:: len(captions) // EXAMPLES or 1][:EXAMPLES])
        return Vocabulary(self._pieces, Learned(tuple(sorted(words)), tuple(sorted(ids)), examples))

    @classmethod
    def load(cls, folder: Path) -> "Vocabulary":
        learned = parse(Learned, store.read_json(folder / store.WORDS), folder / store.WORDS)
        try:
            return cls(tokenizers.Tokenizer.from_file(str(folder / store.VOCABULARY)), learned)
        except Exception as error:  # the library raises nothing narrower
            raise StudioError(f"{folder / store.VOCABULARY} is missing or damaged: {one_line(error)}") from None

    def save(self, folder: Path) -> None:
        write_whole(folder / store.VOCABULARY, self._pieces.to_str().encode())
        store.write_json(folder / store.WORDS, self._learned.as_dict())

    def __len__(self) -> int:
        return self._pieces.get_vocab_size()

    def ids(self, texts: Sequence[str]) -> Iterable[list[int]]:
        """The ids of each text, less the words and pieces that no caption held, which would only be noise."""
        known = [LATIN_WORD.sub(self._learned_part, _normalised(text)) for text in texts]
        return ([piece for piece in row if piece in self._ids] for row in self._split(known))

    def _learned_part(self, word: re.Match[str]) -> str:
        """A learned word that is most of this one, as "fox" is of "foxes", stands in for it."""
        lengths = range(len(word[0]), max(len(word[0]) // 2, min(2, len(word[0]) - 1)), -1)
        return next((word[0][:length] for length in lengths if word[0][:length] in self._words), "")

    def encode(self, texts: Sequence[str], limit: int) -> Tensor:
        """[B, 1 + limit]: the start id, at most `limit` ids of the text, then padding."""
        table = np.full((len(texts), 1 + limit), PAD, np.int64)
        table[:, 0] = START
        for row, ids in zip(table, self.ids(texts), strict=True):
            row[1 : 1 + len(ids)] = ids[:limit]
        return torch.from_numpy(table)

    def kept_of(self, text: str, limit: int) -> str | None:
        """The last words that fit if `text` is too long, else `None`."""
        (ids,) = self.ids([text])
        if len(ids) <= limit and len(text) <= MAX_CHARACTERS:
            return None
        return self._pieces.decode(ids[:limit][-4:]).strip()

    def without_known(self, text: str) -> str:
        """What is left of `text` for another model, once this one has taken the words that it learned."""
        return WORD.sub(lambda word: "" if word[0] in self._words else word[0], _normalised(text))

    def unknown_words(self, text: str) -> list[str]:
        return [word for word in dict.fromkeys(words_in(text)) if word not in self._words]

    def _split(self, texts: Sequence[str]) -> Iterable[list[int]]:
        for start in range(0, len(texts), 4096):
            batch = [text[:MAX_CHARACTERS] for text in texts[start : start + 4096]]
            yield from (encoding.ids for encoding in self._pieces.encode_batch_fast(batch))
