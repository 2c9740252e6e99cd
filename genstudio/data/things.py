"""The things that scenes are made of, under their everyday names."""

import re
import tomllib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from genstudio.data.emoji import Emoji

RARE_TAG = 2  # a tag on at most this many things hints at them


@dataclass(frozen=True)
class Thing:
    name: str
    others: list[str]  # names that mean the same
    hints: list[str]  # words that may mean it
    art: dict[str, str]


def things_among(emoji: list[Emoji]) -> list[Thing]:
    listed = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    kept = [each for each in emoji if each.art and not re.fullmatch(listed["left_out"], each.name)]
    tags, things = Counter(tag for each in kept for tag in each.tags), []
    for each in kept:
        name, *others = listed["names"].get(each.name, [each.name])
        if not re.match("(red|white|black|green|small) ", each.name):  # "a red apple" is an apple, in a colour
            others.append(each.name)
        hints = [*each.shortcodes, *(tag for tag in each.tags if tags[tag] <= RARE_TAG)]
        things.append(Thing(name, [other for other in others if other != name], hints, each.art))
    return things
