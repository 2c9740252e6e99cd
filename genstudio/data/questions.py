"""What a critic can learn from a scene beside its captions: questions with their answers, and boxes."""

from typing import Any

from genstudio.data.emoji import with_article
from genstudio.data.painting import Scene, box_of
from genstudio.models.glossary import NUMBERS, plural

# How a place is said, and how a thing there stands to the other one of a pair.
WHERE = {
    "whole": ("in the centre", ""),
    "centre": ("in the centre", ""),
    "top": ("at the top", "above"),
    "bottom": ("at the bottom", "below"),
    "left": ("on the left", "to the left of"),
    "right": ("on the right", "to the right of"),
}


def questions_on(scene: Scene) -> list[tuple[str, str]]:
    """Those that are listed twice are harder, and are to be picked more often."""
    figures, names = scene.figures, [figure.name for figure in scene.figures]
    asked = [("what colour is the background?", scene.background or "white")]
    if scene.lettering:
        asked.append(("what does the sign say?", f'it says "{scene.lettering}"'))
    if len(set(names)) == 1:
        count, colours = NUMBERS[len(figures) - 1], {figure.colour for figure in figures}
        asked += [(f"how many {plural(names[0])} are there?", count)] * min(2, len(figures))
        asked.append(("what is this?", with_article(names[0]) if len(figures) == 1 else f"{count} {plural(names[0])}"))
        if len(colours) == 1 and (colour := figures[0].colour):
            subject = f"is the {names[0]}" if len(figures) == 1 else f"are the {plural(names[0])}"
            asked += [(f"what colour {subject}?", colour), ("what colour is it?", colour)]
        if len(figures) == 1:
            asked.append((f"where is the {names[0]}?", WHERE[figures[0].place][0]))
        else:
            asked.append(("how many things are there?", count))
    elif figures:
        asked += [("how many things are there?", "two"), (f"how many {plural(names[0])} are there?", "one")]
        for figure, other in zip(figures, reversed(figures), strict=True):
            place, relation = WHERE[figure.place]
            asked += [(f"where is the {figure.name}?", place)] * 2
            asked += [(f"what colour is the {figure.name}?", figure.colour)] * 2 if figure.colour else []
            asked += [
                (f"what is {each}?", with_article(figure.name)) for each in (place, f"{relation} the {other.name}")
            ]
    return asked


def objects_in(scene: Scene, size: int) -> dict[str, list[Any]]:
    """As Hugging Face's image folders list them, each box as left, top, width and height."""
    boxes = [box_of(figure.place, size) for figure in scene.figures]
    return {
        "bbox": [(left, top, right - left, bottom - top) for left, top, right, bottom in boxes],
        "category": [figure.name for figure in scene.figures],
    }
