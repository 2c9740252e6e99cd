import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from support import SMALL, write, write_shapes

import genstudio
from genstudio import Tokenizer
from genstudio.data.dataset import load_dataset
from genstudio.data.prepare import Preparation
from genstudio.data.scan import scan
from genstudio.evaluation.copies import find_copies
from genstudio.evaluation.distributions import coverage, frechet_distance
from genstudio.models.pixels import to_bytes


@pytest.mark.parametrize("shape", [(200, 5), (6, 40)])
def test_frechet_distance_has_its_closed_forms(shape):
    torch.manual_seed(0)
    x = torch.randn(shape)
    x -= x.mean(0)
    assert frechet_distance(x, x) == pytest.approx(0, abs=1e-6)
    assert frechet_distance(x, x + 2) == pytest.approx(4 * shape[1])
    assert frechet_distance(x, 3 * x) == pytest.approx(4 * x.var(0).sum().item(), rel=1e-5)


def test_recall_falls_when_a_mode_is_missed():
    torch.manual_seed(0)
    real, made = torch.cat([torch.randn(300, 2), torch.randn(300, 2) + 50]), torch.randn(600, 2)
    assert coverage(made, real) > 0.9 and coverage(real, made) == pytest.approx(0.5, abs=0.05)


def test_copies_are_found_through_the_tokenizers_blur_and_among_duplicates(tmp_path):
    for index, noise in enumerate(np.random.default_rng(0).integers(0, 256, (40, 6, 6, 3), np.uint8)):
        for copy in "ab":
            Image.fromarray(noise).resize((32, 32), Image.Resampling.BICUBIC).save(tmp_path / f"{index:02d}{copy}.png")
    table, tokenizer = load_dataset(scan(tmp_path), Preparation(32, 32)).pixels, Tokenizer.load()
    samples = to_bytes(tokenizer.decode(tokenizer.encode(table[np.array([0, 10, 20, 60, 70])])))
    nearest = find_copies(samples, table, np.arange(60), tokenizer)
    assert nearest.is_copy.tolist() == [True, True, True, False, False]
    assert (nearest.rows[:3] // 2).tolist() == [0, 5, 10]


def test_a_memorised_set_is_called_one_and_captions_stay_text(run, tmp_path):
    data = write(write_shapes(tmp_path / "data", 4), {"000.txt": '<script>alert("x")</script>'})
    model = genstudio.train("generator", data, tmp_path / "model", size=32, steps=200, set=SMALL["generator"])
    facts = json.loads(run("evaluate", data, "--model", model, "--samples", 12, "--json")[1])
    assert facts["copies"] == 1 and "memorised" in facts["remarks"][0] and "clip_score" not in facts
    page = (model / "report.html").read_text()
    assert page.count("<b>a copy</b>") == 12 and "<svg" in page
    assert "<script>" not in page and "&lt;script&gt;" in page


def test_the_report_has_every_figure_and_overwrites_no_other_file(run, refused, shapes, tiny, tmp_path):
    facts = json.loads(
        run("evaluate", shapes, "--model", tiny, "--samples", 16, "--out", tmp_path / "r.html", "--json")[1]
    )
    assert facts["clip_score"] > 0.5 * facts["clip_score_real"] > 0 and facts["feature_model"].startswith(
        "genstudio scorer"
    )
    assert facts.keys() >= {"copies", "copies_by_chance", "frechet_distance", "recall", "psnr", "ssim", "usage"}
    write(tmp_path, {"mine.html": "mine"})
    assert "is no report" in refused("evaluate", shapes, "--model", tiny, "--out", tmp_path / "mine.html")
    other = write_shapes(shutil.copytree(shapes, tmp_path / "other"), 50)
    assert "other pictures" in run("evaluate", other, "--model", tiny, "--samples", 4, "--out", tmp_path)[1]
