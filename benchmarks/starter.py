"""Does SigLIP name what the starter draws?

    python benchmarks/starter.py [--model M] [--sheet FILE]

For each of 50 common things, draw "a THING" with the default settings, and ask SigLIP to choose among the 50.
SigLIP takes no part in training or ranking.
"""

import argparse
from pathlib import Path

import torch

from genstudio import Studio
from genstudio.files.sheets import contact_sheet
from genstudio.models.rerankers import load_reranker

THINGS = [
    "fox", "dog", "cat", "horse", "pig", "cow", "rabbit", "elephant", "monkey", "lion", "frog", "penguin", "owl",
    "fish", "turtle", "butterfly", "apple", "banana", "strawberry", "lemon", "watermelon", "carrot", "pizza",
    "hamburger", "cake", "cookie", "egg", "rose", "cactus", "tree", "mushroom", "sun", "star", "rainbow", "house",
    "car", "bus", "bicycle", "airplane", "rocket", "ship", "guitar", "camera", "book", "key", "hammer", "umbrella",
    "balloon", "crown", "soccer ball",
]  # fmt: skip


def named(thing: str) -> str:
    return f"{'an' if thing[0] in 'aeiou' else 'a'} {thing}"


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--model")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sheet", type=Path, help="write the top picture for every second thing to this file")
    arguments = parser.parse_args()
    studio, judge = Studio.load(arguments.model), load_reranker("google/siglip-base-patch16-224", torch.device("cpu"))
    texts = judge.text_vectors([f"an emoji of {named(thing)}" for thing in THINGS])
    ranked = [studio.generate(named(thing), seed=arguments.seed) for thing in THINGS]
    alone = [studio.generate(named(thing), 1, 1, seed=arguments.seed) for thing in THINGS]
    for label, results in (("top picture", [each[:1] for each in ranked]), ("all four", ranked), ("unranked", alone)):
        guesses = torch.stack(
            [(judge.picture_vectors(torch.stack([one.pixels for one in each])) @ texts.T).argmax(1) for each in results]
        )
        right = guesses == torch.arange(len(THINGS))[:, None]
        missed = [thing for thing, each in zip(THINGS, right, strict=True) if not each.all()]
        print(f"{label}: {right.float().mean():.0%}; missed {', '.join(missed) or 'none'}")
    if arguments.sheet:
        contact_sheet([each[0].image for each in ranked[:48:2]], list(map(named, THINGS[:48:2])), 12, 80).save(
            arguments.sheet
        )


if __name__ == "__main__":
    main()
