"""The critic: its network, its objectives in training, and `caption`, `ask`, `search` and reranking."""

import json
import shutil
from itertools import permutations, product
from random import Random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from support import SMALL, encoded, rows_of, sliding, write

import genstudio
from genstudio import Critic, Studio
from genstudio.data.regions import boxes_and_tags
from genstudio.data.scan import scan
from genstudio.models.critic_config import CriticConfig, CriticSpec
from genstudio.models.detector import Region
from genstudio.models.eyes import View
from genstudio.models.fusion import Fusion
from genstudio.models.vocabulary import Vocabulary
from genstudio.training.critic_losses import transport_cost
from genstudio.training.twins import Twins

LITTLE = [*SMALL["critic"], "size=16"]
NAMES = ["black", "blue", "green", "cyan", "red", "pink", "yellow", "white"]
COLOURS = dict(zip(NAMES, product((0, 255), repeat=3), strict=True))


def stacked(top, bottom):
    image = Image.new("RGB", (16, 16), COLOURS[bottom])
    ImageDraw.Draw(image).rectangle((0, 0, 15, 7), COLOURS[top])
    return image


@pytest.fixture(scope="module")
def stacks(tmp_path_factory):
    """Every pair of colours but green above blue, with questions in a table and boxes in COCO's form."""
    folder, rows, boxes = tmp_path_factory.mktemp("stacks"), [], []
    for number, (top, bottom) in enumerate(pair for pair in permutations(COLOURS, 2) if pair != ("green", "blue")):
        stacked(top, bottom).save(folder / f"{number}.png")
        asked = {"questions": ["what is at the top?", "what is at the bottom?"], "answers": [top, bottom]}
        rows.append({"file_name": f"{number}.png", "text": f"{top} above {bottom}", **asked})
        boxes += [{"image_id": number, "bbox": [0, y, 16, 8], "category_id": 7} for y in (0, 8)]
    images = [{"id": number, "file_name": row["file_name"]} for number, row in enumerate(rows)]
    coco = {"images": images, "annotations": boxes, "categories": [{"id": 7, "name": "band"}]}
    return write(folder, {"metadata.jsonl": "\n".join(map(json.dumps, rows)), "instances.json": coco})


def random_network(**fields):
    torch.manual_seed(0)
    config = CriticConfig(width=32, heads=2, layers=3, halvings=1, picture_width=4, regions=3, **fields)
    network = Fusion(CriticSpec(config, 20, (16, 16), "pad", 2, 8, ("captions",), 4))
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    boxes = torch.tensor([[[0, 0, 1, 1], [0, 0, 0.5, 0.5], [0, 0, 0, 0]]])
    return network.requires_grad_(False), View(torch.rand(1, 2, 16, 16, 3), boxes, torch.tensor([[[0], [5], [0]]]))


@pytest.mark.parametrize("fusion", ["single", "dual"])
@given(prefix=st.integers(1, 6), changed=st.integers(1, 5))
def test_text_after_the_prefix_reaches_only_later_text(fusion, prefix, changed):
    network, view = random_network(fusion=fusion)
    ids = torch.tensor([[1, 2, 3, 4, 5, 6]] * 2 + [[1, 2, 3, 4, 5, 6]])
    ids[1, changed], sight = 9, network.see(view).of([0, 0, 0])
    sight.tokens[2, 0] += 1
    picture, text = network(sight, ids, torch.full((3,), prefix))
    moved = (text[0] - text[1]).abs().amax(-1) > 1e-5
    assert moved.tolist() == [changed < prefix or at >= changed for at in range(6)]
    assert torch.allclose(picture[0], picture[1], atol=1e-5) == (changed >= prefix)
    assert ((text[0] - text[2]).abs().amax(-1) > 1e-5).all()


def test_hidden_patches_absent_regions_and_padding_have_no_effect():
    network, view = random_network()
    hidden, other = torch.zeros(1, 2, 4, dtype=torch.bool), view._replace(cells=view.cells.clone())
    hidden[0, 1, 1], other.cells[0, 1, :8, 8:] = True, 0
    assert torch.equal(network.see(view, hidden).tokens, network.see(other, hidden).tokens)
    assert not torch.equal(network.see(view).tokens, network.see(other).tokens)
    network, view = random_network(input="regions")
    fewer, prefix = View(view.cells, view.boxes[:, :2], view.tags[:, :2]), torch.tensor([9])
    padded = network(network.see(view), torch.tensor([[1, 2, 0, 0]]), prefix)[1][:, :2]
    assert torch.allclose(padded, network(network.see(fewer), torch.tensor([[1, 2]]), prefix)[1], atol=1e-4)


def test_transport_finds_the_best_assignment():
    words, everything = torch.eye(3)[None], torch.ones(1, 3, dtype=torch.bool)
    assert transport_cost(words, words[:, [2, 0, 1]], everything, everything) < 0.01
    assert transport_cost(words, words[:, [0, 0, 1]], everything, everything).item() == pytest.approx(1 / 3, abs=0.05)


@pytest.mark.parametrize(("fit", "box"), [("pad", [0.5, 0.25, 1, 0.5]), ("crop", [0.5, 0, 1, 0.5])])
def test_boxes_follow_the_picture_into_the_critics_frame(fit, box):
    spec, vocabulary = (
        CriticSpec(CriticConfig(input="regions"), 9, (64, 64), fit, 1, 8, (), 4),
        Vocabulary.train(["cat"], 300),
    )
    boxes, tags = boxes_and_tags([[Region((100, 0, 100, 50), "cat")]], [(200, 100)], spec, vocabulary)
    assert (
        boxes[0, :3].tolist() == [[0, 0, 1, 1], box, [0, 0, 0, 0]]
        and vocabulary.text_of(tags[0, 1, :1].tolist()) == "cat"
    )


def test_twins_are_wrong_in_one_way_and_give_nothing_else_away():
    texts = ["a red cat above an orange dog", "two owls below a blue hen", "three cats and a dog"]
    vocabulary = Vocabulary.train(texts, 400)
    twins, (words, other, _) = Twins(vocabulary), map(vocabulary.words, texts)
    made = {" ".join(word.text for word in twins(words, other, Random(seed))) for seed in range(300)}
    wanted = ["an orange cat above a red dog", "a red cat below an orange dog", "a red dog above an orange cat"]
    assert {*wanted, "a red cat above a blue dog", "a red hen above an orange dog"} <= made and texts[0] not in made
    assert not any(vocabulary.unknown_words(text) for text in made)
    joined = {
        " ".join(word.text for word in twins(vocabulary.words(texts[2]), other, Random(seed))) for seed in range(99)
    }
    assert "two cats and a dog" in joined and "three dog and a cats" not in joined


@pytest.mark.parametrize("changes", [[], ["fusion=dual"], ["input=regions"], ["input=codes"]], ids=str)
def test_each_recipe_learns_a_combination_that_it_never_saw(changes, stacks, tmp_path):
    tokenizer, steps = None, 200
    if "input=codes" in changes:  # a tokenizer of other pictures may give two of these colours the same codes
        tokenizer, steps = (
            genstudio.train("tokenizer", stacks, tmp_path / "own", steps=100, set=SMALL["tokenizer"]),
            400,
        )
    genstudio.train("critic", stacks, tmp_path / "run", steps=steps, set=LITTLE + changes, tokenizer=tokenizer)
    critic, unseen = Critic.load(genstudio.share(tmp_path / "run", tmp_path / "moved")), stacked("green", "blue")
    regions = [Region((0, y, 16, 8), "band") for y in (0, 8)]
    assert critic.caption(unseen, regions).text == "green above blue"
    assert [critic.ask(unseen, f"What is at the {at}?", regions).text for at in ("top", "bottom")] == ["green", "blue"]
    assert critic.score(unseen, "green above blue", regions) > 2 * critic.score(unseen, "blue above green", regions)
    first, *_, last = rows_of(tmp_path / "run/metrics.jsonl")
    assert all(last[loss] < first[loss] for loss in ("matching", "words", "pictures", "questions"))
    assert last["alignment"] != 0


def test_a_critic_of_clips_tells_which_way_things_go(slides, tmp_path):
    genstudio.train("critic", slides, tmp_path, steps=120, frames=4, set=[*LITTLE, "batch_size=8"])
    critic, metrics = Critic.load(tmp_path), rows_of(tmp_path / "metrics.jsonl")
    assert [critic.caption(sliding("red", way, 3)).text for way in ("left", "right")] == ["red left", "red right"]
    assert metrics[-1]["order"] < metrics[0]["order"] / 2
    assert "right" in genstudio.search(slides, "blue right", tmp_path)[0]["file"]
    with pytest.raises(genstudio.StudioError, match="without questions"):
        critic.ask(sliding("red", "left"), "red?")


def test_training_resumes_exactly_and_says_what_it_lacks(stacks, shapes, run, refused, tmp_path):
    for name, budgets in (("whole", [6]), ("broken", [3, 6])):
        for steps in budgets:
            genstudio.train("critic", stacks, tmp_path / name, steps=steps, set=[*LITTLE, "cooldown=0"])
    assert Critic.load(tmp_path / "whole").name == Critic.load(tmp_path / "broken").name
    assert "model.detector" in refused("train", "critic", shapes, "--set=input=regions", "--out", tmp_path / "a")
    assert "multiple of 16" in refused("train", "critic", shapes, "--size=40", "--out", tmp_path / "b")
    assert "weights" in run("train", "critic", shapes, "--dry-run", "--out", tmp_path / "b")[1]
    bare = write(tmp_path / "bare", {"x.png": encoded()})
    assert "genstudio caption" in refused("train", "all", bare, "--out", tmp_path / "c")


def test_questions_and_regions_are_read_as_people_list_them(tmp_path):
    objects = {"bbox": [[1, 2, 3, 4], "none"], "category": ["cat", "dog"]}
    rows = [{"file_name": "a.png", "text": "a", "objects": objects, "question": "how many?", "answers": [2, "two"]}]
    table = "File_Name;Caption;Question;Answer\nb.png;b;why?;so\nb.png;b;who?;\nb.png;b;when?;now\n"
    write(tmp_path, {"a.png": encoded(), "metadata.jsonl": rows[0], "x/b.png": encoded(), "x/metadata.csv": table})
    a, b = scan(tmp_path).items
    assert (a.questions, a.regions) == ((("how many?", "2"), ("how many?", "two")), (Region((1, 2, 3, 4), "cat"),))
    assert (b.captions, b.questions) == (("b",), (("why?", "so"), ("when?", "now")))


@pytest.fixture(scope="module")
def drawn(starter):
    texts = ["a fox", "a pizza", "a rocket", "a blue owl above a red house", "a red owl above a blue house"]
    return {text: starter.generate(text, 1, seed=0)[0] for text in texts}


def test_caption_adds_sidecars_and_overwrites_nothing(drawn, run, refused, tmp_path):
    fox, pizza = (drawn[text].png() for text in ("a fox", "a pizza"))
    kept = {"mine.txt": "my own", "empty.txt": "", "metadata.csv": "file_name,text\nlisted.png,in a table\n"}
    files = dict.fromkeys(["mine.png", "empty.png", "listed.png", "x.png", "trip/y.png"], fox)
    noise = np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8)
    write(tmp_path, kept | files | {"x.webp": pizza, "broken.png": b"no"})
    Image.fromarray(noise).resize((99, 99)).save(tmp_path / "noise.jpg")
    status, out, _ = run("caption", tmp_path, "--json")
    assert status == 0 and {each["source"] for each in json.loads(out)["skipped"]} == {
        "empty.png",
        "broken.png",
        "noise.jpg",
    }
    written = {row["sidecar"]: row["label"] for row in rows_of(tmp_path / "model-labelled.jsonl")}
    assert written == dict.fromkeys(["x.png.txt", "x.webp.txt", "trip/y.txt"], "model-labelled")
    captions = {item.source: item.captions for item in scan(tmp_path).items}
    assert [captions[name] for name in ("x.png", "x.webp", "listed.png")] == [("a fox",), ("a pizza",), ("in a table",)]
    assert all((tmp_path / name).read_text() == text for name, text in kept.items())
    assert json.loads(run("caption", tmp_path, "--json")[1])["written"] == {}
    assert "for photographs" in refused("caption", tmp_path / "noise.jpg")


def test_ask_search_and_locate_with_the_bundled_critic(drawn, run, refused, tmp_path):
    paths = {text: result.save(tmp_path / f"{number}.png") for number, (text, result) in enumerate(drawn.items())}
    pair = paths["a blue owl above a red house"]
    for question, answer in (("What color is the owl?", "blue"), ("where is the house", "at the bottom")):
        assert run("ask", pair, question)[1] == f"{answer}\n"
    for text, path in paths.items():
        best = json.loads(run("search", tmp_path, text, "--json")[1])
        assert best[0]["file"] == path.name and len(best) == 5 and best[0]["score"] > best[1]["score"]
    heat = dict(Critic.load().locate(pair, "a blue owl above a red house"))
    assert heat["owl"][:32].sum() > 0.6 and heat["house"][32:].sum() > 0.6
    assert "none of the words" in refused("search", tmp_path, "zzzq")
    assert "empty" in refused("ask", pair, " ") and "no such file" in refused("ask", tmp_path / "no.png", "what?")


def test_the_critic_rescores_the_scorers_shortlist(tiny, refused, tmp_path):
    text, scorer = "a red cat above a green pizza", genstudio.files.store.STARTER / "scorer"
    shortlist, critic = Studio.load(reranker=scorer).generate(text, 8, 20, seed=0), Critic.load()
    wanted = sorted((critic.score(each, text) for each in shortlist), reverse=True)[:3]
    best = Studio.load(reranker="critic").generate(text, 3, 20, seed=0)
    assert [each.score for each in best] == pytest.approx(wanted, abs=2e-4)
    assert {each.seed for each in best} <= {each.seed for each in shortlist}
    assert "has no critic" in refused("sample", "a disc", "--model", tiny, "--reranker=critic", "--out", tmp_path / "o")
    alone = shutil.copytree(tiny, tmp_path / "alone", ignore=shutil.ignore_patterns("scorer"))
    assert len(Studio.load(alone, reranker=scorer.with_name("critic")).generate("a red disc", 2, 12)) == 2
