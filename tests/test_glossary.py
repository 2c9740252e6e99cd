"""Glossaries, and the drafts that a generator keeps of their things."""

import json
from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import SMALL, write

import genstudio
from genstudio import Studio
from genstudio.models.glossary import Glossary
from genstudio.models.vocabulary import Vocabulary

GLOSSARY = Glossary(
    things={"fox": ("flat", "round"), "hot dog": (), "dog": (), "cherry": (), "tangerine": ()},
    synonyms={"gray": "grey", "frankfurter": "hot dog"},
    guesses={"puppy": ("dog", 0.7), "cute": ("fox", 0.6), "orange": ("tangerine", 0.9), "grey": ("fox", 0.6)},
    links=("on", "above"),
    spell_after=("says",),
)
CAPTIONS = ["a grey fox above an orange dog", "two cherries on grey", "a sign that says HI"]
VOCABULARY = Vocabulary.train(CAPTIONS, 400, GLOSSARY, by_style=True)


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        ("Two GRAY Cherries!", "two grey cherries"),
        ("a hot dog above a dog", "a hot dog above a dog"),
        ("a frankfurter", "a hot dog"),
        ("please draw a cute little puppy", "a dog"),
        ("two doggies above a blackcherry", "two dogs above a cherry"),
        ("a cute dog", "a dog"),
        ("an orange", "an tangerine"),
        ("an orange dog on orange", "an orange dog on orange"),
        ("a dog on grey", "a dog on grey"),
        ("a sign that says “hot dog” above a dog", 'a sign that says "HOT DOG" above a dog'),
    ],
)
def test_what_people_type_is_read_as_they_mean_it(typed, read):
    assert VOCABULARY.text_of(*VOCABULARY.ids([typed])) == read


def test_the_seed_picks_a_style_unless_the_text_does():
    def looks(text):
        return {tuple(*VOCABULARY.ids([text], seed)) for seed in range(4)}

    assert len(looks("a fox")) == 2 and looks("a fox") == looks("a fox, flat style") | looks("a round fox")


@given(st.lists(st.sampled_from(["says", '"', "on", "orange", "hot", "dogs", "s", ",", "flat", "é"]) | st.text()))
def test_any_text_gives_ids_of_the_vocabulary(words):
    (ids,) = VOCABULARY.ids([" ".join(words)])
    assert all(1 < each < len(VOCABULARY) for each in ids) and isinstance(VOCABULARY.text_of(ids), str)


def test_drafts_put_things_side_by_side_that_were_never_seen_together(refused, tmp_path):
    names, rows = ["ant", "bee", "cow", "doe", "elk", "fox", "gnu", "hen"], []
    looks = dict(zip(names, 255 * np.random.default_rng(1).integers(0, 2, (8, 2, 2, 3), np.uint8), strict=True))

    def scene(left, right):
        pixels = np.full((4, 4, 3), 255, np.uint8)
        pixels[1:3] = np.concatenate([looks[left], looks[right]], 1)
        return pixels.repeat(4, 0).repeat(4, 1)

    data = write(tmp_path / "data", {"glossary.json": {"things": dict.fromkeys(names, ())}})
    for pair in (pair for pair in permutations(names, 2) if {*pair} != {"ant", "bee"}):
        Image.fromarray(scene(*pair)).save(data / f"{len(rows)}.png")
        rows.append(json.dumps({"file_name": f"{len(rows)}.png", "text": " beside ".join(pair)}))
    write(data, {"metadata.jsonl": "\n".join(rows)})
    tokenizer = genstudio.train("tokenizer", data, tmp_path / "t", steps=150, set=[*SMALL["tokenizer"], "parts=3"])
    changes = [*SMALL["generator"], "draft_width=8", "glossary=glossary.json", "blind=0.6", "half_weights=true"]
    genstudio.train("generator", data, tmp_path / "g", tokenizer=tokenizer, steps=300, set=changes)
    studio = Studio.load(tmp_path / "g")
    for pair in (("ant", "bee"), ("bee", "ant")):
        (result,) = studio.generate(" beside ".join(pair), 1, temperature=0, guidance=1)
        errors = {
            each: (result.pixels - torch.tensor(scene(*each)).float()).abs().mean() for each in permutations(names, 2)
        }
        assert min(errors, key=errors.get) == pair and result.codes.shape[-1] == 3
    assert "needs data.glossary" in refused("train", "generator", data, "--set=draft_width=8", "--out", tmp_path / "h")
