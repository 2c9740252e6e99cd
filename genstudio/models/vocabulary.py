"""The vocabulary: text to ids, through a byte-level Hugging Face tokenizer, so that any script can be typed."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import numpy as np
import tokenizers
import torch
from torch import Tensor

from genstudio.config import Config, parse
from genstudio.errors import StudioError, one_line
from genstudio.files import store
from genstudio.files.disk import write_whole
from genstudio.models.glossary import LETTERS, NUMBERS, Glossary, Reader, Reading, plural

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
    by_style: bool = False  # a thing of the glossary has an id for each of its styles


class Word(NamedTuple):
    text: str
    ids: list[int]
    kind: Literal["word", "thing", "letter"] = "word"


def ids_of(words: Iterable[Word]) -> list[int]:
    return [piece for word in words for piece in word.ids]


def _normalised(text: str) -> str:
    return unicodedata.normalize("NFKC", text[:MAX_CHARACTERS]).lower()


def words_in(text: str) -> list[str]:
    return WORD.findall(_normalised(text))


def examples_of(captions: Sequence[str]) -> tuple[str, ...]:
    return tuple(caption[:200] for caption in captions[:: len(captions) // EXAMPLES or 1][:EXAMPLES])


class Vocabulary:
    """Its ids are the pieces' and, with a glossary, then the letters' and the looks'."""

    def __init__(self, pieces: tokenizers.Tokenizer, learned: Learned, glossary: Glossary | None = None) -> None:
        self._pieces, self._learned, self.glossary = pieces, learned, glossary
        self._reader = Reader(glossary, learned.by_style) if glossary else None
        self.looks = self._reader.looks if self._reader else 0
        self._first_letter = pieces.get_vocab_size()
        self._word_ids = lru_cache(2**16)(lambda word: next(iter(self._known_ids([word]))))
        self._pieces.encode_special_tokens = True  # a typed "<pad>" is text like any other
        self.examples = learned.examples
        self._words, self._ids = frozenset(learned.words), frozenset(learned.ids)

    @classmethod
    def train(
        cls, captions: Sequence[str], size: int, glossary: Glossary | None = None, by_style: bool = False
    ) -> "Vocabulary":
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
        blank = cls(pieces, Learned((), (), by_style=by_style), glossary)
        pieces.train_from_iterator((caption[:MAX_CHARACTERS] for caption in blank._plain(captions)), trainer)
        return blank.extended(captions)

    def extended(self, captions: Sequence[str]) -> "Vocabulary":
        """The same ids, for a model that also learns from `captions`."""
        plain = self._plain(captions)
        words = self._words.union(word for caption in plain for word in words_in(caption))
        ids = self._ids.union(piece for row in self._split(plain) for piece in row)
        learned = Learned(tuple(sorted(words)), tuple(sorted(ids)), examples_of(captions), self._learned.by_style)
        return Vocabulary(self._pieces, learned, self.glossary)

    @classmethod
    def load(cls, folder: Path) -> "Vocabulary":
        learned = parse(Learned, store.read_json(folder / store.WORDS), folder / store.WORDS)
        glossary = Glossary.load(folder / store.GLOSSARY) if (folder / store.GLOSSARY).is_file() else None
        try:
            return cls(tokenizers.Tokenizer.from_file(str(folder / store.VOCABULARY)), learned, glossary)
        except Exception as error:  # the library raises nothing narrower
            raise StudioError(f"{folder / store.VOCABULARY} is missing or damaged: {one_line(error)}") from None

    def save(self, folder: Path) -> None:
        write_whole(folder / store.VOCABULARY, self._pieces.to_str().encode())
        store.write_json(folder / store.WORDS, self._learned.as_dict())
        if self.glossary:
            write_whole(folder / store.GLOSSARY, msgspec.json.encode(self.glossary))

    def __len__(self) -> int:
        return self._pieces.get_vocab_size() + (len(LETTERS) + self.looks if self._reader else 0)

    def ids(self, texts: Sequence[str], seed: int = 0, limit: int | None = None) -> Iterable[list[int]]:
        """The ids of each text. `seed` picks the style of a thing that has several, where the text names none."""
        if self._reader is None:
            return (row[:limit] for row in self._known_ids(texts))
        return (ids_of(self.words(text, seed))[:limit] for text in texts)

    def _read(self, text: str, seed: int = 0) -> Reading:
        assert self._reader
        return self._reader.read(_normalised(text), self._words, seed)

    def words(self, text: str, seed: int = 0, guessing: bool = True) -> list[Word]:
        """Those that it knows. Lettering comes first, so that a letter's place in the text is its place in the word."""
        if self._reader is None:
            words = (Word(each, self._word_ids(each)) for each in re.findall(r"\w+|\S", _normalised(text)))
            return [word for word in words if word.ids]
        reading, names = (
            self._reader.read(_normalised(text), self._words if guessing else None, seed),
            self._reader.names,
        )
        first_look = self._first_letter + len(LETTERS)
        words = (
            Word(token, self._word_ids(token))
            if isinstance(token, str)
            else Word(names[token], [first_look + token], "thing")
            for token in reading.tokens
        )
        return [*map(self.letter, reading.lettering), *(word for word in words if word.ids)]

    def letter(self, letter: str) -> Word:
        return Word(letter, [self._first_letter + LETTERS.index(letter)], "letter")

    def text_of(self, ids: Sequence[int]) -> str:
        """The way back from ids, with the lettering and the plurals that reading took out."""
        letters, words, several = range(self._first_letter, self._first_letter + len(LETTERS)), list[str](), False
        for is_piece, run in groupby((each for each in ids if each not in letters), lambda each: each < letters.start):
            if is_piece:
                words += (plain := self._pieces.decode(list(run)).split())
                several = any(word in NUMBERS[1:] for word in plain)
            elif self._reader:
                names = (self._reader.names[each - letters.stop] for each in run)
                words += map(plural, names) if several else names
        if self.glossary and (lettering := "".join(LETTERS[letters.index(each)] for each in ids if each in letters)):
            after = [at for at, word in enumerate(words, 1) if word in self.glossary.spell_after]
            words.insert(max(after, default=len(words)), f'"{lettering.upper()}"')
        return re.sub(r" ?(['’-]) ?| ([,.;:!?])(?= |$)", r"\1\2", " ".join(words))

    def _plain(self, texts: Sequence[str]) -> Sequence[str]:
        """Without what the glossary takes care of."""
        if self._reader is None:
            return texts
        readings = (self._reader.read(_normalised(text), learned=None) for text in texts)
        return [" ".join(token for token in reading.tokens if isinstance(token, str)) for reading in readings]

    def _known_ids(self, texts: Sequence[str]) -> Iterable[list[int]]:
        """Less the words and pieces that no caption held, which would only be noise."""
        known = [LATIN_WORD.sub(self._learned_part, _normalised(text)) for text in texts]
        return ([piece for piece in row if piece in self._ids] for row in self._split(known))

    def _learned_part(self, word: re.Match[str]) -> str:
        """A learned word that is most of this one, as "fox" is of "foxes", stands in for it."""
        lengths = range(len(word[0]), max(len(word[0]) // 2, min(2, len(word[0]) - 1)), -1)
        return next((word[0][:length] for length in lengths if word[0][:length] in self._words), "")

    def encode(self, texts: Sequence[str], limit: int, seed: int = 0) -> Tensor:
        """[B, 1 + limit]: the start id, at most `limit` ids of the text, then padding."""
        table = np.full((len(texts), 1 + limit), PAD, np.int64)
        table[:, 0] = START
        for row, ids in zip(table, self.ids(texts, seed, limit), strict=True):
            row[1 : 1 + len(ids)] = ids
        return torch.from_numpy(table)

    def kept_of(self, text: str, limit: int) -> str | None:
        """The last words that fit if `text` is too long, else `None`."""
        (ids,) = self.ids([text])
        if len(ids) <= limit and len(text) <= MAX_CHARACTERS:
            return None
        return self.text_of(ids[:limit][-4:])

    def without_known(self, text: str) -> str:
        """What is left of `text` for another model, once this one has taken the words that it learned."""
        return WORD.sub(lambda word: "" if word[0] in self._words else word[0], _normalised(text))

    def unknown_words(self, text: str) -> list[str]:
        if self._reader:
            text = " ".join(token for token in self._read(text).tokens if isinstance(token, str))
        return [word for word in dict.fromkeys(words_in(text)) if word not in self._words]

    def guessed(self, text: str) -> dict[str, str]:
        """The words that the glossary only takes a guess at, with the things that it takes them for."""
        return self._read(text).guessed if self._reader else {}

    def _split(self, texts: Sequence[str]) -> Iterable[list[int]]:
        for start in range(0, len(texts), 4096):
            batch = [text[:MAX_CHARACTERS] for text in texts[start : start + 4096]]
            yield from (encoding.ids for encoding in self._pieces.encode_batch_fast(batch))
