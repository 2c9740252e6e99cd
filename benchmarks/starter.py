"""Does the starter draw what it is asked for, in combinations that it never saw?

    pip install matplotlib scipy
    python benchmarks/starter.py [--model M] [--sheet FILE] [--plot FILE]

SigLIP, which takes no part in training or ranking, names each thing among 50 common ones. A thing's colour is the one
of its 11 true recolourings whose mean is nearest, a background's is the one nearest to the corners, and Tesseract reads
the signs. Each judge also sees the true scenes, which shows how much of a miss is its own.
"""

import argparse
import io
import logging
import random
import subprocess
from functools import cache
from itertools import permutations, product
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from genstudio import Request, Studio
from genstudio.data.emoji import GROUPS, read_emoji, render, with_article
from genstudio.data.painting import BACKGROUNDS, COLOURS, Figure, Scene, box_of, paint
from genstudio.data.scenes import unseen
from genstudio.data.things import things_among
from genstudio.files.sheets import contact_sheet
from genstudio.models.glossary import plural
from genstudio.models.pixels import from_image
from genstudio.models.rerankers import load_reranker
from genstudio.quality import psnr

THINGS = [
    "fox", "dog", "cat", "horse", "pig", "cow", "rabbit", "elephant", "monkey", "lion", "frog", "penguin", "owl",
    "fish", "turtle", "butterfly", "apple", "banana", "strawberry", "lemon", "watermelon", "carrot", "pizza",
    "hamburger", "birthday cake", "cookie", "egg", "rose", "cactus", "tree", "mushroom", "sun", "star", "rainbow",
    "house", "car", "bus", "bicycle", "airplane", "rocket", "ship", "guitar", "camera", "book", "key", "hammer",
    "umbrella", "balloon", "crown", "soccer ball",
]  # fmt: skip
PHRASINGS = [
    "Please draw a cute little {0}!", "{A}", "{s}", "Can you make me a picture of {a}?", "I'd love to see {a}, thanks",
    "my favourite {0}", "a beautiful {0}, high quality, detailed", "cartoon {0} clip art", "An adorable {0} for my kid",
    "Show me some {s}",
]  # fmt: skip
SYNONYMS = {
    "dog": "puppy hound pup canine terrier labrador doggy", "cat": "kitten kitty feline tabby", "fox": "vixen",
    "horse": "pony stallion mare steed", "pig": "hog piglet swine", "cow": "cattle calf heifer", "rabbit": "bunny hare",
    "monkey": "ape chimp primate", "lion": "lioness", "frog": "toad", "fish": "trout salmon goldfish",
    "turtle": "tortoise", "butterfly": "moth", "hamburger": "burger cheeseburger", "cookie": "biscuit",
    "tree": "oak elm", "mushroom": "toadstool fungus", "sun": "sunshine", "house": "home cottage bungalow",
    "car": "sedan vehicle auto", "bus": "coach", "bicycle": "bike", "airplane": "aeroplane aircraft jet airliner",
    "rocket": "spaceship missile", "ship": "vessel liner", "book": "novel textbook", "hammer": "mallet",
    "umbrella": "parasol", "crown": "tiara", "watermelon": "watermelons", "guitar": "ukulele",
}  # fmt: skip
WORDS = """
hi no go ok up we me my yes cat dog sun fox hey wow joy fun eat run new hot red sky sea art zoo bye cup map pen toy bus
car day egg ice jam key love stop open exit home sale help slow cafe shop park free good cool moon star fish book cake
milk tree rain snow wind fire gold blue pink hope kind play jump walk swim read sing wait look menu taxi bank gate east
west zero five nine quiz jazz wave year time life team game best nice safe warm cold door road city farm lake hill
"""
RELATIONS = {
    "above": ("top", "bottom"), "below": ("bottom", "top"),
    "to the left of": ("left", "right"), "to the right of": ("right", "left"),
}  # fmt: skip
SHEET = [
    "a fox", "a penguin", "a strawberry", "a tractor", "Please draw a cute little puppy!", "a rocket, noto style",
    "a blue fox", "a pink elephant", "a black rose", "a cactus on a yellow background", "a white cat on purple",
    "three owls", "a red cat above a green pizza", "a frog next to a mushroom", "a sun above a house on blue",
    "a pig wearing a crown", "a sign that says HELLO", "an octopus saying HI",
]  # fmt: skip
STYLES, CASES, COUNTS = ("twemoji", "noto", "fluent", "emojione"), 60, (1, 2, 4, 8, 16)
named = with_article


@cache
def art() -> dict[str, dict[str, str]]:
    return {thing.name: thing.art for thing in things_among(read_emoji(STYLES, GROUPS))}


@cache
def true_picture(scene: Scene) -> Image.Image:
    return paint(scene, 128, lambda name, style, side: render(art()[name][style], side).convert("RGBA"))


class Judge:
    def __init__(self) -> None:
        self.siglip, self._texts = load_reranker("google/siglip-base-patch16-224", torch.device("cpu")), {}

    def thing(self, image: Image.Image, colour: str | None = None) -> str:
        if colour not in self._texts:
            texts = [named(f"{colour or ''} {thing}".strip()) for thing in THINGS]
            self._texts[colour] = self.siglip.text_vectors([f"an emoji of {text}" for text in texts])
        return THINGS[int((self.siglip.picture_vectors(from_image(image)[None]) @ self._texts[colour].T).argmax())]

    def colour(self, image: Image.Image, thing: str) -> str:
        def distance(colour: str) -> float:
            scenes = (Scene(style, (Figure(thing, "whole", colour),)) for style in art()[thing])
            return min(np.linalg.norm(_ink(true_picture(scene)) - ink) for scene in scenes)

        ink = _ink(image)
        return min(COLOURS, key=distance)

    def verdict(self, image: Image.Image, scene: Scene) -> tuple[bool, bool]:
        """Whether the things are in their places, and whether everything is right."""
        if scene.lettering:
            return (read := _ocr(image) == scene.lettering), read
        crops = [(figure, image.crop(box_of(figure.place, 128))) for figure in scene.figures]
        placed = all(self.thing(crop, figure.colour) == figure.name for figure, crop in crops)
        coloured = all(self.colour(crop, figure.name) == figure.colour for figure, crop in crops if figure.colour)
        corners, known = np.median(np.array(image)[::127, ::127].reshape(4, 3), 0), BACKGROUNDS | {None: (255,) * 3}
        behind = min(known, key=lambda name: np.linalg.norm(corners - known[name]))
        return placed, placed and coloured and behind == scene.background


def _ink(image: Image.Image) -> np.ndarray:
    pixels = np.array(image).reshape(-1, 3)
    marked = pixels[pixels.min(1) < 240]
    return marked.mean(0) if len(marked) else np.full(3, 255.0)


def _ocr(image: Image.Image) -> str:
    """The band of the sign's letters, with what is joined to its edges, the frame, left out."""
    from scipy.ndimage import label

    band = np.array(image.convert("L").crop((0, 12, 128, 52)))
    regions, _ = label(band < 200)
    band[np.isin(regions, [each for each in {*regions[0], *regions[-1]} if each])] = 255
    Image.fromarray(np.pad(band, 10, constant_values=255)).save(file := io.BytesIO(), "PNG")
    options = ["--psm", "7", "-c", "tessedit_char_whitelist=ABCDEFGHIJKLMNOPQRSTUVWXYZ"]
    ran = subprocess.run(["tesseract", "-", "-", *options], input=file.getvalue(), capture_output=True, check=True)
    return "".join(ran.stdout.decode().split())


def held_out_cases() -> dict[str, list[tuple[str, Scene]]]:
    chance = random.Random(0)

    def case(prompt: str, *figures: Figure, **others: str) -> tuple[str, Scene]:
        return prompt, Scene(chance.choice(STYLES[:3]), figures, **others)

    def pair(names: tuple[str, str], coloured: bool) -> tuple[str, Scene]:
        relation, colours = chance.choice(list(RELATIONS)), chance.sample(list(COLOURS), 2) if coloured else [None] * 2
        first, second = (named(f"{colour or ''} {name}".strip()) for colour, name in zip(colours, names, strict=True))
        return case(f"{first} {relation} {second}", *map(Figure, names, RELATIONS[relation], colours))

    pairs = [names for names in permutations(THINGS, 2) if unseen(*names)]
    cases = {
        "a thing in a colour": [
            case(named(f"{colour} {name}"), Figure(name, "whole", colour))
            for name, colour in product(THINGS, COLOURS)
            if unseen(name, colour)
        ],
        "a thing on a background": [
            case(f"{named(name)} on {named(colour)} background", Figure(name, "whole"), background=colour)
            for name, colour in product(THINGS, BACKGROUNDS)
            if unseen(name, f"on {colour}")
        ],
        "two things": [pair(names, False) for names in pairs],
        "two things in two colours": [pair(names, True) for names in pairs],
        "a word": [case(f"a sign that says {word}", lettering=word) for word in WORDS.upper().split() if unseen(word)],
    }
    return {name: chance.sample(each, min(CASES, len(each))) for name, each in cases.items()}


def plain_prompts(studio: Studio, judge: Judge) -> None:
    glossary, phrased = studio.vocabulary.glossary, []
    for number, thing in enumerate(THINGS * 2):
        forms = {"a": named(thing), "A": named(thing).upper(), "s": plural(thing)}
        phrased.append((PHRASINGS[(number + number // 50 * 5) % 10].format(thing, **forms), thing))
    listed = {*glossary.things, *glossary.synonyms} if glossary else set()
    synonyms = [(word, thing) for thing, words in SYNONYMS.items() for word in words.split()]
    synonyms = [(named(word), thing) for word, thing in synonyms if word not in listed and word[:-1] not in listed]
    plain = [(named(thing), thing) for thing in THINGS]
    for label, cases, candidates in (
        ("plain, one candidate", plain, 1),
        ("plain", plain, 16),
        ("free phrasings", phrased, 16),
        ("synonyms", synonyms, 16),
    ):
        images = [studio.generate(text, 1, candidates, seed=seed)[0].image for seed, (text, _) in enumerate(cases)]
        missed = [text for (text, thing), image in zip(cases, images, strict=True) if judge.thing(image) != thing]
        print(f"{label}: {1 - len(missed) / len(cases):.0%} of {len(cases)}; missed {missed}", flush=True)
        if candidates == 1:
            nearest = []
            for image, thing in zip(images, THINGS, strict=True):
                trues = (true_picture(Scene(style, (Figure(thing, "whole"),))) for style in art()[thing])
                nearest.append(max(psnr(from_image(image), from_image(true)).item() for true in trues))
            print(
                f"  near copies, above 22 dB: {np.mean(np.array(nearest) > 22):.0%}; median {np.median(nearest):.1f} dB"
            )


def combinations(studio: Studio, judge: Judge) -> dict[str, list[float]]:
    """Gives the accuracy for each number of candidates."""
    curves = {}
    for label, cases in held_out_cases().items():
        verdicts, ceiling = [], np.mean([judge.verdict(true_picture(scene), scene) for _, scene in cases], 0)
        requests = (Request(text, 16, 16, 16 * at, studio.settings()) for at, (text, _) in enumerate(cases))
        for (_, scene), ranked in zip(cases, studio.generate_many(requests), strict=True):
            best = [next(each for each in ranked if each.seed % 16 < count) for count in COUNTS]
            judged = {each.seed: judge.verdict(each.image, scene) for each in {one.seed: one for one in best}.values()}
            verdicts.append([judged[each.seed] for each in best])
        placed, right = np.mean(verdicts, 0).T
        curves[label] = right.tolist()
        shown = f"right {right.round(2)}, things in place {placed.round(2)}; true scenes {ceiling[::-1].round(2)}"
        print(f"{label}, {len(cases)} prompts, best of {COUNTS}: {shown}", flush=True)
    return curves


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--model")
    parser.add_argument("--sheet", type=Path, help="only write the top picture for fixed prompts, with seed 0")
    parser.add_argument("--plot", type=Path, help="write accuracy against the number of candidates")
    arguments = parser.parse_args()
    studio = Studio.load(arguments.model)
    logging.getLogger("genstudio").setLevel(logging.ERROR)  # or every free phrasing gets a note
    if arguments.sheet:
        contact_sheet([studio.generate(text, seed=0)[0].image for text in SHEET], SHEET, 6, 128).save(arguments.sheet)
        return
    plain_prompts(studio, judge := Judge())
    curves = combinations(studio, judge)
    if arguments.plot:
        from matplotlib.figure import Figure as Plot

        axes = Plot((6, 3.4), layout="tight").subplots()
        for label, shares in curves.items():
            axes.semilogx(COUNTS, 100 * np.array(shares), "o-", label=label, base=2)
        axes.set(xticks=COUNTS, xticklabels=COUNTS, xlabel="Candidates", ylabel="Best one right, in %", ylim=(0, 102))
        axes.legend(title="Unseen", loc="lower right")
        axes.figure.savefig(arguments.plot)


if __name__ == "__main__":
    main()
