import json
import shutil
import subprocess
import sys

import pytest
from PIL import Image
from support import rows_of

from genstudio.files.store import STARTER
from genstudio.models.generator import Generator
from genstudio.models.generator_config import GeneratorSpec
from genstudio.training.recipes import RECIPES, build_recipe, bundled_names, read_recipe


def test_help_imports_nothing_heavy():
    code = "import sys, genstudio.cli as c; c.run(['--help']); print({'torch', 'gradio', 'numpy'} & set(sys.modules))"
    out = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "sample" in out and out.endswith("set()\n")


def test_sample_writes_pictures_and_a_manifest(run, starter, tmp_path):
    status, out, _ = run("sample", "a fox", "--out", tmp_path, "-n", 2, "--candidates", 5, "--seed", 7, "--top-k", 40)
    rows = rows_of(tmp_path / "manifest.jsonl")
    assert status == 0 and out.split() == [str(tmp_path / row["file"]) for row in rows]
    for row, result in zip(rows, starter.generate("a fox", 2, 5, seed=7, top_k=40), strict=True):
        assert (row["prompt"], row["seed"], row["score"]) == ("a fox", result.seed, result.score)
        assert (row["model_hash"], row["top_k"], row["guidance"]) == (starter.hash, 40, result.settings.guidance)
        image = Image.open(tmp_path / row["file"])
        assert f"Seed: {result.seed}," in image.info["parameters"] and image.tobytes() == result.image.tobytes()


@pytest.mark.parametrize(
    "prompt",
    ["fox " * 125, "狐狸" * 250, "🦊", "../../a/b", "..", 'c:\\x: "y" <z>|*?', "a\nb\x1b[2J", "a \udcff"],
    ids=range(8),
)
def test_any_prompt_saves_inside_the_folder_and_overwrites_nothing(run, tmp_path, prompt):
    out = tmp_path / "deep" / "out"
    for _ in range(2):
        assert run("sample", prompt, "--out", out, "-n", 1, "--candidates", 1)[0] == 0
    assert (
        len(list(out.glob("*.png"))) == len(list(tmp_path.rglob("*.png"))) == len(rows_of(out / "manifest.jsonl")) == 2
    )


def test_a_long_prompt_is_cut_and_says_so(run, tmp_path):
    status, _, error = run("sample", "a red fox " * 40, "--out", tmp_path, "--candidates", 1)
    assert status == 0 and "was cut" in error


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["  "], "prompt is empty"),
        ([], "either a prompt"),
        (["a", "fox"], "fox"),
        (["x" * 100_001], "limit is 100,000"),
        (["a fox", "--model", "nowhere"], "no model folder at nowhere"),
        (["a fox", "--model", STARTER / "tokenizer"], "holds a tokenizer, not a generator"),
        (["a fox", "--model", STARTER / "config.json"], "is a file"),
        (["a fox", "--reranker", "nowhere"], "no model folder"),
        (["a fox", "-n", 0], "count must be"),
        (["a fox", "-n", 10**9], "from 1 to 1024"),
        (["a fox", "-n", "many"], "many"),
        (["a fox", "-n", 5, "--candidates", 2], "cannot keep 5"),
        (["a fox", "--temperature", -1], "temperature must be"),
        (["a fox", "--guidance", "nan"], "guidance must be"),
        (["a fox", "--top-p", 0], "top-p must be"),
        (["a fox", "--top-p", 1.5], "top-p must be"),
        (["a fox", "--seed", -2], "seed must be"),
        (["a fox", "--device", "abacus"], "device"),
        (["--prompts", "nowhere.txt"], "nowhere.txt: No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_requests_get_one_line_and_write_nothing(refused, tmp_path, arguments, words):
    assert words in refused("sample", *arguments, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_unwritable_folder_gets_one_line(refused, tmp_path):
    (tmp_path / "file").touch()
    assert "it is a file" in refused("sample", "a fox", "--out", tmp_path / "file")
    assert "cannot write to" in refused("sample", "a fox", "--out", tmp_path / "file" / "below")


@pytest.mark.parametrize(
    "name",
    [
        "config.json",
        "model.safetensors",
        "vocabulary.json",
        "words.json",
        "tokenizer/model.safetensors",
        "scorer/model.safetensors",
    ],
)
@pytest.mark.parametrize("damage", ["truncated", "missing"])
def test_a_damaged_model_gets_one_line_that_names_the_file(refused, tiny, tmp_path, name, damage):
    path = shutil.copytree(tiny, tmp_path / "model") / name
    path.write_bytes(path.read_bytes()[:-20]) if damage == "truncated" else path.unlink()
    assert path.name in refused("sample", "a red disc", "--model", tmp_path / "model", "--out", tmp_path / "out")


def test_a_model_that_does_not_fit_together_is_refused(refused, tiny, tmp_path):
    model = shutil.copytree(tiny, tmp_path / "model")
    config, command = (
        json.loads((model / "config.json").read_text()),
        ("sample", "a", "--model", model, "--out", tmp_path),
    )
    for change, words in (({"format": 99}, "format 99"), ({"rows": 9}, "do not fit"), ({"colour": 1}, "unknown key")):
        (model / "config.json").write_text(json.dumps(config | change))
        assert words in refused(*command)
    (model / "config.json").write_text(json.dumps(config))
    shutil.copytree(STARTER / "tokenizer", model / "tokenizer", dirs_exist_ok=True)
    assert f"needs tokenizer {config['tokenizer_hash']}" in refused(*command)


@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind in RECIPES for name in bundled_names(kind)])
def test_bundled_recipes_are_valid(run, tmp_path, kind, name):
    assert isinstance(build_recipe(kind, read_recipe(kind, name)), RECIPES[kind])
    if kind == "generator":
        assert run("masks", "--config", name, "--out", tmp_path / "masks.png")[0] == 0
        assert (37, 99, 235) in [colour for _, colour in Image.open(tmp_path / "masks.png").getcolors(2**20)]


def test_the_reference_recipes_are_what_they_claim():
    tokenizer = build_recipe("tokenizer", read_recipe("tokenizer", "reference")).model
    assert (tokenizer.stride, [each.size for each in tokenizer.quantizers]) == (4, [1000])
    for name, steps in (("reference", 31), ("reference-raster", 256), ("reference-video", 58)):
        config = build_recipe("generator", read_recipe("generator", name)).model
        generator = Generator(GeneratorSpec(config, 16, 16, ((1000, 4),), 300, "", 4))
        assert round(sum(each.numel() for each in generator.transformer.parameters()) / 1e6) == 19
        assert len(generator.layout().steps) == steps


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--set", "model.widht=64"], "did you mean model.width"),
        (["--set", "width=wide"], "model.width"),
        (["--set", "width"], "key=value"),
        (["--set", "width=100"], "multiple of 8"),
        (["--set", "batch_size=0"], "batch_size"),
        (["--config", "nowhere"], "reference-raster"),
        (["--config", "reference-video"], "no captioned clip"),
        (["--steps", 3, "--minutes", 3], "not both"),
        (["--minutes", 0], "minutes"),
        (["--size", 30], "does not divide"),
        (["--size", "big"], "--size"),
        (["--init", STARTER / "tokenizer"], "--init needs a generator"),
        (["--nproc", 0], "--nproc"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_training_requests_get_one_line_and_leave_no_folder(refused, shapes, tmp_path, arguments, words):
    assert words in refused("train", "generator", shapes, "--out", tmp_path / "out", *arguments)
    assert not (tmp_path / "out").exists()


def test_a_recipe_file_is_checked(refused, shapes, tmp_path):
    for text, words in (("[model]\nwings = 2", "unknown key model.wings"), ("[model", "not valid TOML")):
        (tmp_path / "mine.toml").write_text(text)
        assert words in refused("train", "all", shapes, "--out", tmp_path / "out", "--config", tmp_path / "mine.toml")


def test_the_paper_scale_recipe_has_twelve_billion_weights(run, tmp_path):
    def dry_run(ranks):
        command = ("train", "generator", tmp_path, "--config", "dalle-12b", "--dry-run", "--json", "--nproc", ranks)
        return json.loads(run(*command, "--out", tmp_path / "out")[1])[0]

    few, many = dry_run(8), dry_run(64)
    assert round(many["weights"] / 1e9) == 12
    assert few["device_gb"]["gradients"] == pytest.approx(4 * many["weights"] / 8 / 2**30, rel=0.01)
    assert few["device_gb"]["optimizer"] == pytest.approx(8 * many["device_gb"]["optimizer"], rel=0.01)
    assert not (tmp_path / "out").exists()
