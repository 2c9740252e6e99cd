"""Janus in the studio, with small random weights, against transformers' own `generate`."""

import numpy as np
import pytest
import torch
from foreign import PIXELS, through
from janus_model import generate, save_janus
from support import rows_of

import genstudio
from genstudio import Request, Studio, Tokenizer


@pytest.fixture(scope="module")
def janus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("janus")
    return folder, *save_janus(folder)


@pytest.fixture(scope="module")
def studio(janus):
    return Studio.load(janus[0], precision="fp32")


@pytest.mark.parametrize("prompt", ["a fox", "a red fox on a hill " * 3])
def test_greedy_codes_and_pixels_are_transformers_own(janus, studio, prompt):
    _, model, processor = janus
    codes, (result,) = (
        generate(model, processor, prompt.strip(), guidance_scale=5.0),
        studio.generate(prompt, 1, temperature=0),
    )
    assert result.codes.flatten().tolist() == codes[0].tolist() and len(codes.unique()) > 3
    pixels = (model.decode_image_tokens(codes)[0].clamp(-1, 1) + 1) * 127.5
    assert (result.pixels[0] - pixels).abs().max() < 0.51
    assert studio.generate(prompt, 1, temperature=0, guidance=1)[0].codes.flatten().tolist() != codes[0].tolist()


@pytest.mark.parametrize("precision", ["auto", "fp32"])
def test_a_seed_brings_its_picture_back_from_any_batch(janus, precision):
    studio = Studio.load(janus[0], precision=precision)
    requests = [Request(prompt, 3, seed=5, settings=studio.settings(negative="red")) for prompt in ("a fox", "a hill")]
    (first, second, _), _ = studio.generate_many(requests)
    assert torch.equal(studio.generate("a fox", 1, seed=6, negative="red")[0].pixels, second.pixels)
    assert not torch.equal(first.codes, second.codes)
    assert not torch.equal(studio.generate("a fox", 1, seed=6)[0].codes, second.codes)


def test_it_streams_completes_and_is_reranked(janus, studio, run, tmp_path):
    *steps, last = studio.stream(Request("a fox", 1, seed=0))
    assert len(steps) == 36 and steps[0].preview(1)[0].size == (24, 24)
    picture, mask = last.results[0][0].image, np.zeros((24, 24), np.uint8)
    mask[12:] = 255
    before, after = np.array(picture), np.array(studio.generate("a hill", 1, image=picture, mask=mask)[0].image)
    assert (before[:12] == after[:12]).all() and (before[12:] != after[12:]).any()
    ranking = "--reranker", genstudio.files.store.STARTER, "-n", 2
    assert run("sample", "a fox", "--model", janus[0], *ranking, "--out", tmp_path)[0] == 0
    best, next_best = rows_of(tmp_path / "manifest.jsonl")
    assert best["score"] >= next_best["score"] and best["guidance"] == 5


def test_control_tokens_stay_out_and_long_prompts_keep_their_ending(studio):
    plain, typed, long = studio.vocabulary.encode(["a fox", "a <image> fox <boi>", "a " * 900], 512).tolist()
    assert typed == plain and long[-1] == [each for each in plain if each][-1]
    assert "too long" in studio.notes(Request("a " * 900))[0]


def test_too_large_a_model_is_refused_before_its_weights_are_fetched(janus, monkeypatch, refused, tmp_path):
    asked = []
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda _, **options: asked.append(options) or janus[0])
    monkeypatch.setattr("genstudio.sampling.published.free_memory", lambda _: 10**9)
    assert "1.0 GB free" in refused("sample", "a fox", "--model", "someone/janus", "--out", tmp_path)
    assert [each["allow_patterns"] for each in asked] == [["config.json"]]


@torch.no_grad()
def test_its_tokenizer_can_be_imported(janus, tmp_path):
    folder, model, _ = janus
    genstudio.import_tokenizer(folder, tmp_path / "out")
    network = model.model.vqmodel
    codes, pixels = through(Tokenizer.load(tmp_path / "out"))
    assert codes.tolist() == network.encode(2 * PIXELS - 1).image_tokens.tolist() and len(codes.unique()) > 3
    vectors = network.quantize.embedding(codes).view(2, 8, 8, -1).movedim(-1, 1)
    assert (pixels - (network.decoder(network.post_quant_conv(vectors)).clamp(-1, 1) + 1) / 2).abs().max() < 1e-4
