"""`genstudio import`, against what each format's makers compute."""

import json
import sys

import pytest
import safetensors.torch
import torch
import yaml
from foreign import FORMATS, PIXELS, STORED, TAMING, seeded, through, write_checkpoint
from support import SMALL, rows_of

import genstudio
from genstudio import Studio, Tokenizer

SHAPES = json.loads((STORED / "foreign.json").read_text())


def checkpoint(kind, folder):
    return write_checkpoint(kind, seeded(SHAPES[kind]), folder / "source")


def assert_same(folder, codes, pixels):
    ours = through(Tokenizer.load(folder))
    assert ours[0].tolist() == codes.flatten().tolist() and len(codes.unique()) > 2
    assert (ours[1] - pixels.clamp(0, 1)).abs().max() < 1e-4 and pixels.clamp(0, 1).std() > 0.01


@pytest.mark.parametrize("kind", FORMATS)
def test_codes_and_pixels_are_the_makers_own(kind, run, tmp_path):
    assert run("import", checkpoint(kind, tmp_path), "--out", tmp_path / "out")[0] == 0
    expected = safetensors.torch.load_file(STORED / "foreign.safetensors")
    assert_same(tmp_path / "out", expected[f"{kind}/codes"], expected[f"{kind}/pixels"])
    assert sorted(path.name for path in tmp_path.glob("out/*")) == ["README.md", "config.json", "model.safetensors"]


@pytest.mark.parametrize("options", [{}, {"norm_type": "spatial"}, {"lookup_from_codebook": True}])
@torch.no_grad()
def test_a_diffusers_model_in_its_pipeline(options, tmp_path):
    from diffusers import VQModel

    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    model = VQModel(block_out_channels=[32, 32], latent_channels=4, num_vq_embeddings=32, **blocks, **options).eval()
    model.load_state_dict(seeded({name: each.shape for name, each in model.state_dict().items()}))
    model.save_pretrained(tmp_path / "pipeline/vqvae", safe_serialization=bool(options))
    genstudio.import_tokenizer(tmp_path / "pipeline", tmp_path / "out")
    low = 0 if "lookup_from_codebook" in options else -1
    latents = model.encode(low + (1 - low) * PIXELS).latents
    assert_same(tmp_path / "out", model.quantize(latents)[2][2], (model.decode(latents).sample - low) / (1 - low))


def test_a_generator_trains_on_it_and_it_is_not_trained_itself(refused, run, shapes, tmp_path):
    genstudio.import_tokenizer(checkpoint("dalle-pytorch", tmp_path), tmp_path / "t", size=16)
    genstudio.train("generator", shapes, tmp_path / "g", tokenizer=tmp_path / "t", steps=40, set=SMALL["generator"])
    first, *_, last = rows_of(tmp_path / "g/metrics.jsonl")
    assert last["loss"] < first["loss"] and Studio.load(tmp_path / "g").generate("red", 1)[0].image.size == (16, 16)
    assert run("reconstruct", shapes / "000.png", "--tokenizer", tmp_path / "t", "--out", tmp_path / "r")[0] == 0
    assert "imported" in refused("train", "tokenizer", shapes, "--init", tmp_path / "t", "--out", tmp_path / "u")


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_what_cannot_be_imported_is_named_and_leaves_nothing(refused, tmp_path, monkeypatch):
    def cause(*source):
        line = refused("import", *source, "--out", tmp_path / "made/out")
        assert not any((tmp_path / "made").iterdir())
        return line

    good, other = checkpoint("taming", tmp_path), tmp_path / "other.pt"
    assert "no file" in cause(other)
    for content, expected in (
        ({"a": torch.ones(2)}, "is not a diffusers"),
        (Touches(tmp_path / "ran"), "could run code"),
    ):
        torch.save(content, other)
        assert expected in cause(other) and not (tmp_path / "ran").exists()
    for content in (good.read_bytes()[:5000], b"", b"<!doctype html>"):
        other.write_bytes(content)
        assert "truncated or damaged" in cause(other)
    other.write_bytes(good.read_bytes())
    assert "needs its YAML" in cause(other)
    for content, expected in (
        ({"model": {"params": TAMING | {"n_embed": 65}}}, "do not fit"),
        ({"a": 1}, "not the YAML"),
    ):
        (tmp_path / "wrong.yaml").write_text(yaml.safe_dump(content))
        assert expected in cause(good, "--config", tmp_path / "wrong.yaml")
    assert "such as last.ckpt" in cause(good.parent)
    assert "does not divide" in cause(good, "--size", 30)
    assert "already holds" in refused("import", good, "--out", good.parent)
    monkeypatch.setitem(sys.modules, "diffusers", None)
    assert "pip install '.[diffusers]'" in cause(good)
