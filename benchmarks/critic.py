"""The critic on combinations that it never saw, beside the bundled CLIP and SigLIP.

    python benchmarks/critic.py [--critic FOLDER] [--siglip] [--reranking]
    python benchmarks/critic.py --recipes DATA [--minutes M]

Each scene has a pair of things, or a thing in a colour, that `data stickers --scenes` holds out. The things are any
that it has, and each was seen in other company. With --recipes, critics train on DATA and are measured on its things.
"""

import argparse
import io
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from random import Random

import numpy as np
import torch
from PIL import Image
from starter import RELATIONS, STYLES, Judge, art, held_out_cases, named, true_picture

from genstudio import Critic, Studio
from genstudio.data.emoji import render
from genstudio.data.painting import BACKGROUNDS, COLOURS, Figure, Scene, box_of
from genstudio.data.questions import objects_in, questions_on
from genstudio.data.scenes import COUNTS, unseen
from genstudio.files import store
from genstudio.files.pictures import on_white
from genstudio.files.runs import read_metrics
from genstudio.hardware import has_fast_bf16
from genstudio.models.detector import Region
from genstudio.models.eyes import View
from genstudio.models.pixels import from_image
from genstudio.models.rerankers import Reranker, load_reranker
from genstudio.trainer import make_job
from genstudio.training.start import run_job

CASES = 200
SMALL = ("width=64", "heads=2", "layers=2", "picture_width=16", "batch_size=32", "muon_lr=0.02")
LEFT_OUT = ("matching", "alignment", "words", "pictures", "captions", "questions")
RECIPES = {
    "patches, one stream, every objective": (),
    "the same, another seed": ("seed=1",),
    "linear patches": ("patch=16", "halvings=0", "picture_width=64"),
    "codes": ("input=codes", "size=128"),
    "regions": ("input=regions", "regions=5", "tags=false"),
    "regions with tags": ("input=regions", "regions=5"),
    "two streams": ("fusion=dual",),
    **{f"without {objective}": (f"loss.{objective}=0",) for objective in LEFT_OUT},
}


def scenes(things: list[str], kind: str, chance: Random) -> Iterator[Scene]:
    """Of the kind "pair" or "count", each with a held-out combination."""
    while True:
        style, behind = chance.choice(STYLES), chance.choice([*BACKGROUNDS, *[None] * 13])
        names, colours = chance.sample(things, 2), chance.sample(list(COLOURS), 2)
        if kind == "pair" and unseen(*names):
            figures = tuple(map(Figure, names, chance.choice(list(RELATIONS.values())), colours))
        elif kind == "count" and unseen(names[0], colours[0]):
            figures = tuple(Figure(names[0], place, colours[0]) for place in chance.choice(list(COUNTS.values())))
        else:
            continue
        if all(style in art()[name] for name in names):
            yield Scene(style, figures, behind)


def captions(scene: Scene) -> list[str]:
    """The true one, one with the colours swapped, and one with the places swapped."""
    (a, b), relations = scene.figures, {places: words for words, places in RELATIONS.items()}
    between, behind = (
        relations[a.place, b.place],
        f" on {named(scene.background)} background" if scene.background else "",
    )
    orders = ((a, a, b, b), (b, a, a, b), (b, b, a, a))
    return [
        f"{named(f'{w.colour} {x.name}')} {between} {named(f'{y.colour} {z.name}')}{behind}" for w, x, y, z in orders
    ]


def regions(scene: Scene) -> list[Region]:
    return sorted(Region(*each) for each in zip(*objects_in(scene, 128).values(), strict=True))


def twins_and_search(pairs: list[Scene], scores: Callable[[str, slice], torch.Tensor]) -> dict[str, float]:
    """`scores` are those of a text for some of the scenes. Search is among 50 of them."""
    verdicts = []
    for at, scene in enumerate(pairs):
        true, *twins = captions(scene)
        among = scores(true, slice(at - at % 50, at - at % 50 + 50))
        verdicts.append(
            [*(among[at % 50] > scores(twin, slice(at, at + 1))[0] for twin in twins), among.argmax() == at % 50]
        )
    return dict(
        zip(("colour twin", "place twin", "search"), torch.tensor(verdicts).float().mean(0).tolist(), strict=True)
    )


def measure_clip(clip: Reranker, pairs: list[Scene]) -> dict[str, float]:
    pictures = clip.picture_vectors(torch.stack([from_image(true_picture(scene)) for scene in pairs]))
    texts = [text for scene in pairs for text in captions(scene)]
    vectors = torch.cat([clip.text_vectors(texts[at : at + 50]) for at in range(0, len(texts), 50)])
    return twins_and_search(pairs, lambda text, some: pictures[some] @ vectors[texts.index(text)])


def stickers(things: list[str], chance: Random) -> Iterator[tuple[str, dict[str, Image.Image]]]:
    for name in chance.choices(things, k=CASES):
        svg, file = chance.choice(list(art()[name].values())), io.BytesIO()
        on_white(render(svg, 100)).save(file, "JPEG", quality=40)
        resized = render(svg, 128).resize((chance.choice((40, 56, 90, 300)),) * 2, Image.Resampling.BILINEAR)
        yield name, {"caption": render(svg, 128), "caption, resized": resized, "caption, JPEG": Image.open(file)}


@torch.autocast("cpu", torch.bfloat16, has_fast_bf16(torch.device("cpu")))
def measure(critic: Critic, pairs: list[Scene], things: list[str]) -> dict[str, float]:
    def joined(views: list[View]) -> View:
        return View(*map(torch.cat, zip(*views, strict=True)))

    chance, views = Random(1), joined([critic.look(true_picture(scene), regions(scene)) for scene in pairs])
    figures = twins_and_search(pairs, lambda text, some: critic.scores(views.of(some), critic.ids(text)))
    if "questions" in critic.spec.learned:
        counts = list(islice(scenes(things, "count", chance), CASES))
        for kind, start, cases in (
            ("colour", "what colour is the", pairs),
            ("count", "how many", counts),
            ("place", "where", pairs),
        ):
            asked = (
                [each for each in questions_on(scene) if each[0].startswith(start) and "background" not in each[0]]
                for scene in cases
            )
            right = [
                critic.ask(true_picture(scene), question, regions(scene)).text == answer
                for scene, (question, answer) in zip(cases, map(chance.choice, asked), strict=True)
            ]
            figures[f"{kind} question"] = float(np.mean(right))
    if "captions" in critic.spec.learned:
        names, forms = zip(*stickers(things, chance), strict=True)
        for form in forms[0]:
            looks = [
                critic.look(each[form], [Region((0, 0, *each[form].size), name)])
                for name, each in zip(names, forms, strict=True)
            ]
            read = (critic.vocabulary.words(said.text, guessing=False) for said in critic.write(joined(looks)))
            figures[form] = float(
                np.mean(
                    [
                        [word.text for word in words if word.kind == "thing"] == [name]
                        for name, words in zip(names, read, strict=True)
                    ]
                )
            )
        plain = list(dict(zip(names, forms, strict=True)).items())
        looks = joined([critic.look(each["caption"], [Region((0, 0, 128, 128), name)]) for name, each in plain])
        found = (
            critic.scores(looks.of(torch.arange(at, at + 50) % len(plain)), critic.ids(named(name)))
            for at, (name, _) in enumerate(plain)
        )
        figures["search, stickers"] = float(np.mean([each.argmax() == 0 for each in found]))
        figures["box"] = float(np.mean([picks_its_box(critic, scene, chance) for scene in pairs]))
    return figures


def picks_its_box(critic: Critic, scene: Scene, chance: Random) -> bool:
    """A phrase such as "a red cat" is given alone, and picks the box of the two that has more of its heat."""
    figure = chance.choice(scene.figures)
    _, *heats = critic.locate(true_picture(scene), f"a {figure.colour} {figure.name}", regions(scene))
    heat = sum(each for _, each in heats)
    boxes = {each: box_of(each.place, len(heat)) for each in scene.figures}
    return figure == max(
        boxes, key=lambda each: heat[boxes[each][1] : boxes[each][3], boxes[each][0] : boxes[each][2]].sum()
    )


def reranking(folder: str | None) -> None:
    """The starter's best of 16 for two things in two colours, judged as in `starter.py`."""
    judge, cases = Judge(), held_out_cases()["two things in two colours"]
    for name in (store.STARTER / "scorer", folder or "critic"):
        studio, started = Studio.load(reranker=name), time.perf_counter()
        best = [studio.generate(text, 1, 16, seed=16 * at)[0] for at, (text, _) in enumerate(cases)]
        seconds = (time.perf_counter() - started) / len(cases)
        right = np.mean([judge.verdict(each.image, scene)[1] for each, (_, scene) in zip(best, cases, strict=True)])
        print(f"{studio.judges.name}: {right:.0%} of {len(cases)} right, {seconds:.3f} s a prompt", flush=True)


def show(name: str, figures: dict[str, float]) -> None:
    print(f"{name}: {', '.join(f'{key} {value:.1%}' for key, value in figures.items())}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--critic")
    parser.add_argument("--siglip", action="store_true")
    parser.add_argument("--reranking", action="store_true")
    parser.add_argument("--recipes", type=Path)
    parser.add_argument("--minutes", type=float, default=1.2)
    arguments = parser.parse_args()
    if arguments.reranking:
        return reranking(arguments.critic)
    things = list(store.read_json(arguments.recipes / store.GLOSSARY)["things"] if arguments.recipes else art())
    pairs = list(islice(scenes(things, "pair", Random(0)), CASES))
    if not arguments.recipes:
        show("critic", measure(Critic.load(arguments.critic), pairs, things))
        for name in [store.STARTER, *["google/siglip-base-patch16-224"] * arguments.siglip]:
            show(Path(name).name, measure_clip(load_reranker(name, torch.device("cpu")), pairs))
        return None
    for name, changes in RECIPES.items():
        with tempfile.TemporaryDirectory() as out:
            changes = (*SMALL, *changes)
            run_job(
                make_job(
                    kind="critic",
                    data=arguments.recipes,
                    out=out,
                    config="starter",
                    set=changes,
                    minutes=arguments.minutes,
                )
            )
            show(f"{name}, {read_metrics(Path(out))[-1]['step']} steps", measure(Critic.load(out), pairs, things))
    return None


if __name__ == "__main__":
    main()
