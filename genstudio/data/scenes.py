"""Composed stickers with their captions: colours, backgrounds, pairs, counts and signs.

A fifth of all combinations never occurs, so that a model can be asked for what it has not seen.
"""

import hashlib
import json
import random
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import count
from pathlib import Path

from genstudio.data.emoji import Emoji, render, with_article
from genstudio.data.painting import BACKGROUNDS, COLOURS, MOST_LETTERS, WIDE_LETTERS, Figure, Scene, paint
from genstudio.data.questions import objects_in, questions_on
from genstudio.data.things import Thing, things_among
from genstudio.files import store
from genstudio.files.disk import writable_folder, write_whole
from genstudio.models.glossary import LETTERS, Glossary, plural
from genstudio.progress import tracked

KINDS = {"one": 47, "pair": 32, "count": 6, "sign": 7, "speaker": 8}  # in percent
RELATIONS: dict[tuple[str, ...], tuple[str, ...]] = {
    ("top", "bottom"): ("above", "above", "on top of", "over", "on", "riding"),
    ("bottom", "top"): ("below", "below", "under", "beneath", "wearing"),
    ("left", "right"): ("to the left of", "left of", "next to", "and", "beside", "with", ","),
    ("right", "left"): ("to the right of", "right of", "on the right of"),
}
COUNTS: dict[str, tuple[str, ...]] = {
    "small": ("centre",),
    "two": ("left", "right"),
    "three": ("top", "bottom left", "bottom right"),
    "four": ("top left", "top right", "bottom left", "bottom right"),
}
OPENINGS = ("", "", "", "", "", "a picture of ", "a sticker of ", "draw ", "please draw ", "the picture is of ")
BEHIND = ("on {a} background", "on {a} background", "on {0}", "with {a} background", ", {0} background")
SIGNS = ("{a} that says {0}", "{a} that says {0}", "{a} saying {0}", '{a} with the word "{0}"')
SPEAKERS = ("{a} saying {0}", "{a} that says {0}", "{a} with a sign that says {0}", "{a} under a sign saying {0}")
SAME = {
    "grey": ("gray", "silver"),
    "purple": ("violet", "lilac", "lavender"),
    "red": ("crimson", "scarlet"),
    "yellow": ("gold", "golden"),
    "blue": ("navy", "azure", "cyan", "turquoise"),
    "small": ("tiny", "miniature"),
    "two": ("2", "pair of", "couple of"),
    "three": ("3",),
    "four": ("4",),
    "below": ("underneath",),
    "above": ("atop",),
    "beside": ("near", "holding", "besides"),
    "background": ("backdrop",),
    "sign": ("signpost", "placard", "banner", "poster"),
    "picture": ("image", "photo", "drawing", "painting", "illustration", "cartoon", "emoji", "icon", "portrait"),
    "draw": ("paint", "sketch", "make", "create", "generate", "show", "render"),
}


def unseen(*words: str) -> bool:
    """Whether a combination is held out: a thing and a colour, a thing and "on COLOUR", two things, or lettering."""
    return hashlib.sha256("/".join(sorted(words)).lower().encode()).digest()[0] % 5 == 0


def write_scenes(out: Path, emoji: list[Emoji], size: int, total: int) -> int:
    """Write `total` pictures, their `metadata.jsonl`, and a glossary."""
    things = {thing.name: thing for thing in things_among(emoji)}
    sticker = cache(lambda name, style, side: render(things[name].art[style], side).convert("RGBA"))
    composer, rows = Composer(list(things.values()), random.Random(0)), []
    for number in tracked(range(total), "Composing scenes"):
        scene, columns = composer.next()
        name = f"{number // 1000:03d}/{number:06d}.png"
        if number % 1000 == 0:
            writable_folder((out / name).parent)
        paint(scene, size, sticker).save(out / name, compress_level=1)
        rows.append(json.dumps({"file_name": name, **columns, "objects": objects_in(scene, size)}) + "\n")
    write_whole(out / "metadata.jsonl", "".join(rows).encode())
    store.write_json(out / store.GLOSSARY, glossary_of(list(things.values())).as_dict())
    return total


def glossary_of(things: list[Thing]) -> Glossary:
    synonyms = {other: word for word, others in SAME.items() for other in others}
    hints = {hint.lower(): thing.name for thing in reversed(things) for hint in thing.hints if hint.isalpha()}
    for word in (*COLOURS, "left", "right", "top"):
        hints.pop(word, None)
    links = {word for phrases in RELATIONS.values() for phrase in phrases for word in phrase.split()}
    return Glossary(
        things={thing.name: tuple(thing.art) for thing in things},
        synonyms=synonyms | {other: thing.name for thing in things for other in thing.others},
        guesses={word: (name, 0.6) for word, name in hints.items()} | {"orange": ("tangerine", 0.9)},
        links=tuple(sorted(links - {"the", "of", "to", ",", "top"})),
        spell_after=("says", "saying", "reads", "spells", "word", "text", "letters"),
    )


class Composer:
    """Goes through every thing in every style equally often, at each of the two sizes."""

    def __init__(self, things: list[Thing], chance: random.Random) -> None:
        self.chance, looks = chance, [(thing.name, style) for thing in things for style in thing.art]
        self.large, self.small = self._rounds(looks), self._rounds(looks)
        styles, self.asking = {style for _, style in looks}, random.Random(1)
        self.partners = {style: self._rounds([look for look in looks if look[1] == style]) for style in styles}

    def next(self) -> tuple[Scene, dict[str, Sequence[str]]]:
        """A scene, with its prompts as `text`, the same without openings and style as `plain`, and questions."""
        (kind,) = self.chance.choices(list(KINDS), list(KINDS.values()))
        name, style = next(self.large if kind in ("one", "sign") else self.small)
        places: tuple[str, ...] = {"one": ("whole",), "speaker": ("bottom",), "sign": ()}.get(kind, ())
        places = places or self.chance.choice({"pair": list(RELATIONS), "count": list(COUNTS.values())}.get(kind, [()]))
        figures = [Figure(name, place, colour) for colour in [self._colour(name)] for place in places]
        if kind == "pair":
            others = (other for other, _ in self.partners[style])
            other = next((other for other, _ in zip(others, range(20), strict=False) if not unseen(name, other)), name)
            figures[1] = Figure(other, places[1], self._colour(other))
        allowed = [each for each in BACKGROUNDS if not any(unseen(one.name, f"on {each}") for one in figures)]
        background = self.chance.choice(allowed) if allowed and self.chance.random() < 0.4 else None
        lettering = self._lettering() if kind in ("sign", "speaker") else ""
        scene = Scene(style, tuple(figures), background, lettering, self.chance.choice(list(COLOURS)[:-1]))
        said = [(self._caption(scene), self.chance.choice(OPENINGS)) for _ in range(3)]
        questions, answers = zip(*self.asking.sample(asked := questions_on(scene), min(3, len(asked))), strict=True)
        return scene, {
            "text": list(dict.fromkeys(f"{opening}{caption}, {style} style" for caption, opening in said)),
            "plain": list(dict.fromkeys(caption for caption, _ in said)),
            "questions": [each.replace("colour", self.asking.choice(("colour", "color"))) for each in questions],
            "answers": answers,
        }

    def _rounds(self, looks: list[tuple[str, str]]) -> Iterator[tuple[str, str]]:
        return (look for _ in count() for look in self.chance.sample(looks, len(looks)))

    def _colour(self, name: str) -> str | None:
        allowed = [colour for colour in COLOURS if not unseen(name, colour)]
        return self.chance.choice(allowed) if allowed and self.chance.random() < 0.5 else None

    def _lettering(self) -> str:
        """Random letters, as real words would leave the rare ones untaught."""
        while True:
            (length,) = self.chance.choices(range(1, MOST_LETTERS + 1), (1, 2, 4, 6, 3, 2, 2))
            text = "".join(self.chance.choices(LETTERS, [3 if each.isalpha() else 1 for each in LETTERS], k=length))
            if text == " ".join(text.split()) and not unseen(text) and (length > WIDE_LETTERS or " " not in text):
                return text.upper()

    def _caption(self, scene: Scene) -> str:
        pick, figures = self.chance.choice, scene.figures
        named = [f"{figure.colour or ''} {figure.name}".strip() for figure in figures]
        some = [each if self.chance.random() < 0.15 else with_article(each) for each in named]
        places = tuple(figure.place for figure in figures)
        if scene.lettering:
            text = scene.lettering if scene.lettering.isalnum() else f'"{scene.lettering}"'
            subject = some[0] if figures else pick(["a sign", with_article(f"{scene.frame} sign")])
            body = pick(SPEAKERS if figures else SIGNS).format(text, a=subject).replace('""', '"')
        elif places == ("whole",):
            body = some[0]
        elif places in RELATIONS and (named[0] != named[1] or places != COUNTS["two"]):
            body = f"{some[0]} {pick(RELATIONS[places])} {some[1]}"
        else:
            word = next(word for word in COUNTS if COUNTS[word] == places)
            body = f"a small {named[0]}" if word == "small" else f"{word} {plural(named[0])}"
        if scene.background or self.chance.random() < 0.05:
            behind = scene.background or "white"
            body += " " + pick(BEHIND).format(behind, a=with_article(behind))
        return " ".join(body.split()).replace(" ,", ",")
