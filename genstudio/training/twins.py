"""Hard negatives: a caption's twin, which is wrong in one colour, thing, place, count or letter."""

from collections.abc import Callable
from itertools import combinations, pairwise
from random import Random

from genstudio.models.glossary import LETTERS, NUMBERS
from genstudio.models.vocabulary import Vocabulary, Word

COLOURS = ("red", "orange", "yellow", "green", "blue", "purple", "pink", "brown", "grey", "gray", "black", "white")
_OPPOSED = [("above", "below"), ("over", "under"), ("left", "right"), ("top", "bottom"), ("up", "down")]
OPPOSITES = dict(_OPPOSED + [pair[::-1] for pair in _OPPOSED]) | {"beneath": "above"}
DIRECTED = {*OPPOSITES, "riding", "wearing", "behind", "inside"}  # between two things, which then cannot trade places
FILLERS = {
    "the",
    "and",
    "with",
    "that",
    "this",
    "for",
    "from",
    "some",
    "are",
    "next",
    "near",
    "picture",
    "photo",
    "image",
}


class Twins:
    def __init__(self, vocabulary: Vocabulary) -> None:
        """Only words that the captions use are put in, or the word alone would give a twin away."""
        self.vocabulary = vocabulary
        wanted = [text for text in (*COLOURS, *OPPOSITES, *NUMBERS, "a", "an") if not vocabulary.unknown_words(text)]
        self.known = {text: words[0] for text in wanted if (words := vocabulary.words(text, guessing=False))}

    def __call__(self, words: list[Word], other: list[Word], chance: Random) -> list[Word]:
        """`other` is another picture's caption, which lends a thing, or serves whole. It may be equal to `words`."""
        texts, things = [word.text for word in words], self._things(words)
        colours = [at for at, text in enumerate(texts) if text in COLOURS]
        lent = [other[at] for at in self._things(other) if other[at].text not in texts]

        def put(at: int, word: Word) -> list[Word]:
            return [*words[:at], word, *words[at + 1 :]]

        def swap(places: list[int]) -> list[list[Word]]:
            pairs = (pair for pair in combinations(places, 2) if texts[pair[0]] != texts[pair[1]])
            return [[words[{i: j, j: i}.get(at, at)] for at in range(len(words))] for i, j in pairs]

        def replace(kind: tuple[str, ...]) -> list[list[Word]]:
            others = [self.known[text] for text in kind if text in self.known and text not in texts]
            return [put(at, chance.choice(others)) for at, text in enumerate(texts) if text in kind and others]

        def move_colour() -> list[list[Word]]:
            moves = [
                (at, to)
                for at in colours
                for to in things
                if to - 1 not in colours and texts[to] not in texts[at + 1 : at + 2]
            ]
            return [
                [
                    each
                    for place, word in enumerate(words)
                    for each in [words[at]] * (place == to) + [word] * (place != at)
                ]
                for at, to in moves
            ]

        def misspell() -> list[list[Word]]:
            letters = [at for at, word in enumerate(words) if word.kind == "letter"]
            return [put(at, self.vocabulary.letter(chance.choice(LETTERS))) for at in letters]

        flipped = (at for at, text in enumerate(texts) if OPPOSITES.get(text) in self.known)
        kinds: list[tuple[float, Callable[[], list[list[Word]]]]] = [
            (4, lambda: swap(colours)),
            (4, lambda: [put(at, self.known[OPPOSITES[texts[at]]]) for at in flipped]),
            (4, lambda: swap(things) if DIRECTED.intersection(texts) else []),
            (2, lambda: [put(at, chance.choice(lent)) for at in things if lent]),
            (2, move_colour if self.vocabulary.glossary else list),
            (2, misspell),
            (1, lambda: replace(COLOURS)),
            (1, lambda: replace(NUMBERS)),
            (0.3, lambda: [other]),
        ]
        kinds.sort(key=lambda kind: chance.expovariate(kind[0]))
        return self._with_articles(chance.choice(next(filter(None, (make() for _, make in kinds)))))

    def _things(self, words: list[Word]) -> list[int]:
        """Without a glossary, any word that is of no other kind may be one."""
        if self.vocabulary.glossary:
            return [at for at, word in enumerate(words) if word.kind == "thing"]
        others = {*FILLERS, *COLOURS, *DIRECTED, *NUMBERS}
        return [at for at, word in enumerate(words) if len(word.text) > 2 and word.text not in others]

    def _with_articles(self, words: list[Word]) -> list[Word]:
        return [
            self.known.get("an" if after.text[0] in "aeiou" else "a", word)
            if word.text in ("a", "an") and word.kind == "word"
            else word
            for word, after in pairwise(words)
        ] + words[-1:]
