import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import COLOURS, SMALL, write_shapes

import genstudio
from genstudio import Request, Settings, Studio, StudioError
from genstudio.data.scenes import unseen
from genstudio.files.parameters import format_parameters, parse_parameters
from genstudio.models.pixels import from_image
from genstudio.models.vocabulary import Vocabulary
from genstudio.sampling.ranking import best_of

STORED = Path(__file__).parent / "stored" / "format-1"


def same(first, second):
    return [each.seed for each in first] == [each.seed for each in second] and all(
        torch.equal(one.pixels, other.pixels) for one, other in zip(first, second, strict=True)
    )


def test_the_best_candidates_are_kept(starter):
    everything = starter.generate("a fox", 12, 12, seed=7)
    assert sorted(each.seed for each in everything) == list(range(7, 19))
    assert [each.score for each in everything] == sorted((each.score for each in everything), reverse=True)
    assert same(starter.generate("a fox", 3, 12, seed=7), everything[:3])


def test_varied_results_skip_repeats_but_not_for_poor_pictures():
    pixels = torch.tensor([0, 0, 3, 200, 100], dtype=torch.uint8)[:, None]
    scores = [0.7, 0.7, 0.69, 0.65, 0.3]
    assert best_of(scores, pixels, 3, varied=False) == [0, 1, 2]
    assert best_of(scores, pixels, 3, varied=True) == [0, 1, 3]


def test_the_starter_draws_an_orange_fox_and_a_green_frog(starter):
    for prompt, strongest in (("a fox", 0), ("a frog", 1)):
        for result in starter.generate(prompt, seed=0):
            pixels = result.pixels.flatten(0, 2).float()
            coloured = pixels[pixels.std(1) > 25]
            assert len(coloured) > 500 and coloured.mean(0).argmax() == strongest


def test_the_starter_composes_what_it_never_saw(starter):
    names = ("cat", "pizza", "owl", "bus", "frog", "key")
    first, second = next(pair for pair in permutations(names, 2) if unseen(*pair))
    pixels = starter.generate(f"a green {first} above a blue {second} on a red background", 1, seed=0)[0].pixels[0]
    strongest = pixels.argmax(-1)
    assert (strongest[:, :24] == 0).all()
    for half, own, other in ((strongest[:64], 1, 2), (strongest[64:], 2, 1)):
        assert (half == own).sum() > 600 and (half == other).sum() < 100


@pytest.mark.parametrize(
    "changes", [{}, {"negative": "a dog", "guidance": 4.5, "top_k": 50, "top_p": 0.95}, {"guidance": 1}]
)
def test_any_picture_of_a_batch_comes_back_alone_from_its_png(starter, changes, two_threads):
    # A vague prompt and a high temperature make for close choices, which rounding would upset.
    for result in starter.generate("a sticker", 35, 35, seed=2**40, temperature=1.3, **changes)[::5]:
        request, _ = parse_parameters(Image.open(io.BytesIO(result.png())).info["parameters"])
        (again,) = next(starter.generate_many([request]))
        assert torch.equal(again.codes, result.codes) and again.png() == result.png()


def test_prompts_that_share_a_batch_get_their_own_pictures(starter, two_threads):
    prompts = ["cat", "a red apple", "a sticker of a red cat and a dog face and an owl, noto style", "sun"]
    requests = [Request(prompt, 2, 3, 5, Settings(temperature=1.3)) for prompt in prompts]
    requests.append(Request("cat", 2, 3, 5, Settings(guidance=2, negative="a dog")))
    for request, together in zip(requests, starter.generate_many(requests), strict=True):
        assert same(together, next(starter.generate_many([request])))


def test_two_threads_each_get_their_own_seeds_pictures(starter):
    def draw(seed):
        return starter.generate("a sticker", 2, 2, seed=seed)

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(draw, (1, 50)))
    assert same(together[0], draw(1)) and same(together[1], draw(50))
    assert torch.is_grad_enabled()


def test_seeds_are_random_unless_given_and_fit_a_browser():
    seeds = {Request("a fox", seed=seed).seed for seed in (None, -1) * 5}
    assert len(seeds) > 8 and all(0 <= seed < 2**31 for seed in seeds)
    with pytest.raises(StudioError, match="seed"):
        Request("a fox", 1, 2, 2**53 - 1)


def test_a_stream_fills_in_from_the_top(starter):
    *drawing, last = starter.stream(Request("a fox", 1, 2, seed=3))
    fractions = [progress.fraction for progress in drawing]
    assert fractions == sorted(set(fractions)) and fractions[-1] == 1
    early, late = (from_image(progress.preview(2)[0]) for progress in (drawing[12], drawing[-1]))
    assert (early[0, -8:] == 237).all() and not (early[0, :8] == 237).all() and not (late[0, -8:] == 237).all()
    assert same(last.results[0], starter.generate("a fox", 1, 2, seed=3))


def test_notes_name_unknown_words_and_cuts(starter):
    assert starter.notes(Request("A “Fox”")) == []
    assert starter.notes(Request("a zorblax fox 狐")) == ["The model never learned these words: zorblax, 狐."]
    long = "a fox " * 15 + "red apple " + "a cat " * 9
    assert starter.notes(Request(long)) == ['The prompt is too long and was cut after "a fox red apple".']
    assert same(starter.generate(long, 1, 1, seed=0), starter.generate("a fox " * 15 + "red apple", 1, 1, seed=0))
    assert starter.notes(Request("a puppy")) == ['"puppy" was taken to mean dog.']


def test_unknown_words_do_not_disturb_known_ones(starter):
    for vocabulary in (starter.vocabulary, Vocabulary.train(["a fox"], 300)):
        assert torch.equal(*vocabulary.encode(["Kindly zorb a  Foxes", "a fox"], 8))


def test_any_script_can_be_learned_and_typed():
    vocabulary = Vocabulary.train(["红色的狐狸", "рыжая лиса", "🦊", "a fox"], 400)
    rows = [
        row[row > 1].tolist() for row in vocabulary.encode(["红色的狐狸", "РЫЖАЯ лиса", "рыжая лиса", "🦊", "<pad>"], 8)
    ]
    assert all(rows[:4]) and rows[1] == rows[2] and rows[4] == []
    assert vocabulary.unknown_words("狐狸 лиса 🦊 猫") == ["猫"]


@given(st.text())
def test_any_text_encodes(text):
    vocabulary = Vocabulary.train(["a fox"], 300)
    ids = vocabulary.encode([text, f"{text} fox"], 1000)
    assert ids[1, (ids[0] > 0).sum()] == vocabulary.encode(["fox"], 1)[0, 1]


@given(st.text(min_size=1), st.text(), st.integers(0, 2**53 - 1), st.floats(0, 100), st.floats(0.001, 1))
def test_parameters_round_trip(prompt, negative, seed, guidance, top_p):
    request = Request(f"Negative prompt: Seed: 1, {prompt}", 1, 1, seed, Settings(guidance, negative, top_p=top_p))
    assert parse_parameters(format_parameters(request.prompt, seed, request.settings, {}))[0] == request


def test_parameters_of_other_tools_are_read():
    text = (
        'a fox,\nin snow\nNegative prompt: blur\nSteps: 20, Lora: "a: 1, b: 2", CFG scale: 7, Seed: 42, Size: 512x512'
    )
    assert parse_parameters(text)[0] == Request("a fox, in snow", 1, 1, 42, Settings(7, "blur"))


def test_a_trained_folder_draws_what_it_is_told_wherever_it_is_moved(tiny, tmp_path):
    shutil.copytree(tiny, tmp_path / "moved", ignore=shutil.ignore_patterns("checkpoints", "run.json"))
    studio = Studio.load(tmp_path / "moved")
    for name in COLOURS:
        centre = torch.tensor(studio.generate(f"a {name} square", 1, seed=0)[0].image.getpixel((8, 8)))
        assert min(COLOURS, key=lambda each: (centre - torch.tensor(COLOURS[each])).abs().sum()) == name


def test_captions_of_mixed_length_are_memorised_exactly(tmp_path):
    data = write_shapes(tmp_path / "data", 4, 32)
    captions = ["one", "one two", "three " * 12, "a b c d e f g"]
    for index, caption in enumerate(captions):
        (data / f"{index:03d}.txt").write_text(caption)
    studio = Studio.load(
        genstudio.train("generator", data, tmp_path / "model", size=32, steps=200, set=SMALL["generator"])
    )
    for index, caption in enumerate(captions):
        (result,) = studio.generate(caption, 1, guidance=1, temperature=0)
        assert torch.equal(
            result.codes, studio.tokenizer.encode(from_image(Image.open(data / f"{index:03d}.png"))[None])[0]
        )
        assert result.score is None
    with pytest.raises(StudioError, match="no scorer"):
        studio.generate("one", 1, 4)


def test_a_stored_model_still_draws_the_same_codes():
    expected = json.loads((STORED / "expected.json").read_text())
    (result,) = Studio.load(STORED, precision="fp32").generate(expected["prompt"], 1, 1, seed=expected["seed"])
    assert result.model_hash == expected["model_hash"]
    assert result.codes.flatten().tolist() == expected["codes"]
    assert result.score == pytest.approx(expected["score"], abs=0.01)


def test_a_hub_id_is_downloaded_without_code_or_pickles(monkeypatch, tiny):
    asked = {}
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda name, **options: asked.update(options, name=name) or tiny
    )
    assert Studio.load("someone/model").folder == tiny
    assert asked["name"] == "someone/model"
    assert not {"*.py", "*.bin", "*.pt", "*"} & set(asked["allow_patterns"])
