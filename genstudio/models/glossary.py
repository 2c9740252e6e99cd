"""A glossary: the things that a dataset's captions name, and the other words that people use for them.

With one, a thing's name is one id however many words it has, and lettering is spelled out.
"""

import random
import re
from collections.abc import Container, Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from msgspec import field

from genstudio.config import Config, Share, parse
from genstudio.files import store

LETTERS = "abcdefghijklmnopqrstuvwxyz0123456789!? "
MOST_SPELLED = 16
NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
SURE = 0.85  # the least that a guess needs for a word that the captions use for something else
BY_STEM = 0.5  # how sure a guess from a part of a word is
_TOKEN = re.compile(r"\w+|[,.;:]")
_PLURALS = (("", ""), ("s", ""), ("es", ""), ("ies", "y"))


class Glossary(Config, frozen=True):
    """A dataset's or a model's `glossary.json`."""

    things: dict[str, tuple[str, ...]]  # the styles in which each is drawn, if it has any
    synonyms: dict[str, str] = field(default_factory=dict)  # words that mean a thing, or another word
    guesses: dict[str, tuple[str, Share]] = field(default_factory=dict)  # what a word may mean, and how surely
    links: tuple[str, ...] = ()  # words between two things; a guess serves only where a side names nothing
    spell_after: tuple[str, ...] = ()  # what follows these is lettering

    @classmethod
    def load(cls, path: Path) -> "Glossary":
        return parse(cls, store.read_json(path), path)


class Reading(NamedTuple):
    lettering: str
    tokens: list[str | int]  # words, and the numbers of looks
    guessed: dict[str, str]  # the words that were taken for things


class Reader:
    """A *look* is a thing in one style. Without `by_style`, a thing has only one, and style words are passed over."""

    def __init__(self, glossary: Glossary, by_style: bool) -> None:
        self.glossary, self.looks = glossary, 0
        self._looks: dict[str, dict[str, int]] = {}
        for name, styles in glossary.things.items():
            own = list(dict.fromkeys(styles if by_style and styles else [""]))
            self._looks[name] = {style.lower(): self.looks + place for place, style in enumerate(own)}
            self.looks += len(own)
        self.names = [name for name, own in self._looks.items() for _ in own]  # of each look
        self._styles = {style.lower() for styles in glossary.things.values() for style in styles}
        meanings = glossary.synonyms | {name: name for name in glossary.things}
        self._phrases = {tuple(_TOKEN.findall(phrase.lower())): meaning for phrase, meaning in meanings.items()}
        self._longest = max(map(len, self._phrases), default=1)
        after = rf"\b(?:{'|'.join(map(re.escape, glossary.spell_after)) or '(?!)'})\b"
        quoted, bare = r"""["'“‘]+([^"'”’]*)["'”’]*""", r"(\w+[!?]*)"
        self._lettering = re.compile(rf"({after})(?:\s+(?:the\s+)?{after}(?=\W+\w))?[\s:]*(?:{quoted}|{bare})")

    def read(self, text: str, learned: Container[str] | None, seed: int = 0) -> Reading:
        """`text` is in lower case. `seed` picks the style of a thing where the text names none that it has.

        `learned` are the words that captions use for something else. Without them, no guess is made.
        """
        lettering = ""
        if found := self._lettering.search(text):
            lettering = "".join(each for each in " ".join((found[2] or found[3] or "").split()) if each in LETTERS)
            text = f"{text[: found.end(1)]} {text[found.end() :]}"
        words, guessed = list(self._meanings(_TOKEN.findall(text))), {}
        style = next((word for word in words if word in self._styles), None)
        words = [word for word in words if word not in self._styles and not (style and word == "style")]
        edges = [0, *(place + 1 for place, word in enumerate(words) if word in self.glossary.links), len(words)]
        for start, stop in pairwise(edges):
            if (
                learned is not None
                and not lettering
                and (place := self._best_guess(words, start, stop, learned)) is not None
            ):
                guessed[words[place]] = self._guess(words[place])[0]
                words[place] = guessed[words[place]]
        tokens: list[str | int] = []
        for word, following in zip(words, [*words[1:], ""], strict=False):
            if word not in self._looks:
                tokens.append(word)
            elif following not in self._looks:  # "a chocolate cake" is a cake
                looks, earlier = self._looks[word], sum(isinstance(token, int) for token in tokens)
                # Seeds in a row go through a thing's styles in turn, so a few candidates show them all.
                turn = seed + (random.Random(seed).randrange(len(looks)) if earlier else 0)
                tokens.append(looks.get(style or "/", list(looks.values())[turn % len(looks)]))
        return Reading(lettering[:MOST_SPELLED], [each for each in tokens if not _is_mark(each)], guessed)

    def _meanings(self, words: list[str]) -> Iterator[str]:
        """Each longest phrase that the glossary has, also in the plural, as what it means."""
        start = 0
        while start < len(words):
            stops = range(min(len(words), start + self._longest), start, -1)
            phrases = ((stop, (*words[start : stop - 1], last)) for stop in stops for last in _forms(words[stop - 1]))
            stop, phrase = next((each for each in phrases if each[1] in self._phrases), (start + 1, ()))
            yield self._phrases[phrase] if phrase else words[start]
            start = stop

    def _guess(self, word: str) -> tuple[str, float]:
        guesses = (self.glossary.guesses.get(form, ("", 0.0)) for form in _forms(word))
        guess = max((each for each in guesses if each[0] in self._looks), key=lambda each: each[1], default=None)
        return guess or (next(filter(None, map(self._thing_in, _stems(word))), ""), BY_STEM)

    def _thing_in(self, word: str) -> str:
        meaning, sure = self.glossary.guesses.get(word, ("", 0.0))
        meaning = self._phrases.get((word,), meaning if sure >= SURE else "")
        return meaning if meaning in self._looks else ""

    def _best_guess(self, words: list[str], start: int, stop: int, learned: Container[str]) -> int | None:
        """A word with a use of its own is a thing only in "on an orange", not in "an orange cat" or "on orange"."""
        if any(word in self._looks for word in words[start:stop]):
            return None
        ends = {place for place, word in enumerate([*words[1:], "."]) if _is_mark(word) or word in self.glossary.links}
        sure = {at: guess[1] for at in range(start, stop) if (guess := self._guess(words[at]))[0]}
        nouns = {at for at in sure if at in ends and (at > start or not at) and sure[at] >= SURE}
        places = [at for at in sure if words[at] not in learned or at in nouns]
        return max(places, key=lambda at: sure[at] + 0.1 * (at in ends), default=None)


def plural(name: str) -> str:
    if name.endswith("y") and name[-2:-1] not in "aeiou":
        return name[:-1] + "ies"
    return name if name.endswith("s") else name + ("es" if name.endswith(("x", "ch", "sh")) else "s")


def _forms(word: str) -> list[str]:
    """A word, and what it may be the plural of."""
    return [word.removesuffix(ending) + singular for ending, singular in _PLURALS if word.endswith(ending)]


def _stems(word: str) -> Iterator[str]:
    """What a pet name such as "doggy" is made from, and the ends of a compound such as "goldfish"."""
    for form in _forms(word[:30]):
        if pet := re.fullmatch(r"(\w{3,}?)(?:(?<=(\w))\2)?(?:y|ie|let|ling|ess)", form):
            yield pet[1]
        yield from (form[start:] for start in range(3, len(form) - 3))


def _is_mark(token: str | int) -> bool:
    return token in (",", ".", ";", ":")
