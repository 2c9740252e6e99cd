"""Runs that survive."""

import errno
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support import SMALL, TINY, encoded, options, rows_of, wait_until, write, write_shapes

import genstudio
from genstudio import Studio, StudioError
from genstudio.files import store
from genstudio.files.runs import read_metrics
from genstudio.training import loop
from genstudio.training.budget import Budget
from genstudio.training.muon import Muon
from genstudio.training.recipes import TrainConfig
from genstudio.training.scorer_task import contrastive_loss


def command(kind, data, out, steps, *more):
    return "train", kind, data, "--out", out, "--size", 32, "--steps", steps, *options(*SMALL[kind]), *more


def same_weights(first, second):
    one, other = (load_file(folder / "model.safetensors") for folder in (first, second))
    return all(torch.equal(one[name], other[name]) for name in one)


def at_step(monkeypatch, step, action):
    """Do `action` with the engines just before a step, counted from 0."""
    original = loop._train_step

    def stepping(task, engines, batches, budget, world):
        if budget.step == step:
            action(engines)
        return original(task, engines, batches, budget, world)

    monkeypatch.setattr(loop, "_train_step", stepping)


@pytest.mark.parametrize(
    ("kind", "more"),
    [
        ("tokenizer", []),
        ("tokenizer", ["--config", "vq"]),
        ("tokenizer", ["--config", "dvae", "--set", "adversarial=0.1"]),
        ("generator", ["--config", "dalle", "--set", "optimizer=adamw", "--set", "code_dropout=0.3"]),
        ("scorer", []),
    ],
)
def test_six_steps_equal_three_an_interrupt_and_three_more(monkeypatch, run, shapes, tmp_path, kind, more):
    assert run(*command(kind, shapes, tmp_path / "whole", 6, *more))[0] == 0
    with monkeypatch.context() as patch:
        at_step(patch, 2, lambda _: signal.raise_signal(signal.SIGINT))
        status, _, error = run(*command(kind, shapes, tmp_path / "broken", 6, *more))
    assert status == 130 and "saved at step 3" in error
    assert not same_weights(tmp_path / "whole", tmp_path / "broken")
    assert "Resuming from step 3" in run(*command(kind, shapes, tmp_path / "broken", 6, *more))[2]
    assert same_weights(tmp_path / "whole", tmp_path / "broken")


def test_a_signal_during_a_models_last_save_stops_the_rest(monkeypatch, run, shapes, tmp_path):
    publish = loop._publish
    monkeypatch.setattr(loop, "_publish", lambda *given: signal.raise_signal(signal.SIGTERM) or publish(*given))
    assert run("train", "all", shapes, "--out", tmp_path, "--steps", 2)[0] == 130
    assert (tmp_path / "tokenizer/config.json").is_file() and not (tmp_path / "scorer").exists()


def test_a_process_killed_again_and_again_ends_where_an_unbroken_one_does(run, refused, spawn, shapes, tmp_path):
    broken = command("generator", shapes, tmp_path / "broken", 200, "--save-every", 7)
    for number, status in ((signal.SIGKILL, -9), (signal.SIGTERM, 130)):
        rows, process = len(read_metrics(tmp_path / "broken")), spawn(*broken)
        wait_until(lambda: len(read_metrics(tmp_path / "broken")) > rows + 1)  # noqa: B023
        assert "another run is using" in refused(*broken)
        process.send_signal(number)
        assert process.wait() == status
    assert run(*broken)[0] == run(*command("generator", shapes, tmp_path / "whole", 200))[0] == 0
    assert same_weights(tmp_path / "whole", tmp_path / "broken")
    steps = [row["step"] for row in rows_of(tmp_path / "broken/metrics.jsonl")]
    assert steps == sorted(set(steps)) and len(list((tmp_path / "broken/checkpoints").iterdir())) == 1


@pytest.mark.parametrize("writes", range(0, 7))
def test_a_disk_that_fills_at_any_write_loses_no_save(monkeypatch, run, refused, shapes, tmp_path, writes):
    broken, left = command("scorer", shapes, tmp_path / "broken", 6, "--save-every", 3), iter(range(writes))

    def sync(_):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        at_step(patch, 4, lambda _: patch.setattr(os, "fsync", sync))
        assert "No space left" in refused(*broken)
    assert Studio.load(reranker=tmp_path / "broken").reranker
    assert run(*broken)[0] == run(*command("scorer", shapes, tmp_path / "whole", 6))[0] == 0
    assert same_weights(tmp_path / "whole", tmp_path / "broken")
    assert rows_of(tmp_path / "broken/metrics.jsonl")[-1]["step"] == 6


@pytest.mark.parametrize("where", ["loss", "unused weight"])
def test_nan_never_overwrites_the_last_good_save(monkeypatch, refused, shapes, tmp_path, where):
    def poison(engines):
        shutil.copytree(tmp_path / "run", tmp_path / "good")
        model = engines["model"].objective.model
        (model.embed_place if where == "loss" else model.embed_text_place[-1]).data.fill_(torch.nan)

    at_step(monkeypatch, 3, poison)
    assert "the save from step 3 is kept" in refused(
        *command("generator", shapes, tmp_path / "run", 9, "--save-every", 3)
    )
    assert same_weights(tmp_path / "run", tmp_path / "good")
    assert [path.name for path in (tmp_path / "run/checkpoints").iterdir()] == ["000003"]


def test_resuming_with_other_settings_or_data_says_what_differs(run, refused, tiny, tmp_path):
    data, out = write_shapes(tmp_path / "data", 8), tmp_path / "run"
    assert run(*command("generator", data, out, 2))[0] == 0
    assert "model.layers was 2 and is now 3" in refused(*command("generator", data, out, 4, "--set", "layers=3"))
    assert "another tokenizer" in refused(*command("generator", data, out, 4, "--tokenizer", tiny))
    assert "run of a generator" in refused(*command("scorer", data, out, 4))
    for files, words in (
        ({"000.txt": "new"}, "captions have changed"),
        ({"001.png": encoded()}, "pictures have changed"),
        ({"x.png": encoded()}, "had 8 pictures and now has 9"),
    ):
        changed = write(shutil.copytree(data, tmp_path / words), files)
        assert words in refused(*command("generator", changed, out, 4))
    assert run(*command("generator", data.rename(tmp_path / "moved"), out, 4))[0] == 0
    assert [row["step"] for row in rows_of(out / "metrics.jsonl")] == [2, 4]


def test_a_folder_of_other_files_is_never_written_to(refused, shapes, tiny, tmp_path):
    mine = write(tmp_path / "mine", {"config.json": "mine"})
    assert "holds other files" in refused(*command("tokenizer", shapes, mine, 1))
    assert [path.name for path in mine.iterdir()] == ["config.json"]
    model = shutil.copytree(tiny, tmp_path / "model")
    assert "depends on" in refused(*command("tokenizer", shapes, model / "tokenizer", 999))


def test_train_all_extends_without_changing_its_tokenizer(shapes, tiny, tmp_path):
    model = shutil.copytree(tiny, tmp_path / "model")
    genstudio.train("all", shapes, model, steps=160, set=TINY)
    assert [rows_of(model / part / "metrics.jsonl")[-1]["step"] for part in ("tokenizer", "scorer", "")] == [
        150,
        160,
        160,
    ]
    assert Studio.load(model).hash != Studio.load(tiny).hash


def test_a_stored_run_resumes(tmp_path):
    stored = shutil.copytree(Path(__file__).parent / "stored" / "format-1", tmp_path / "model")
    expected = store.read_json(stored / "expected.json")
    genstudio.train("all", stored / "shapes.tar", stored, steps=expected["steps"] + 2, set=expected["set"])
    before, after = rows_of(stored / "metrics.jsonl")[-2:]
    assert after["step"] == before["step"] + 2 and after["val_loss"] == pytest.approx(before["val_loss"], rel=0.05)


def test_init_starts_from_another_models_weights(shapes, tiny, tmp_path):
    genstudio.train("tokenizer", shapes, tmp_path / "tokenizer", init=tiny, steps=1)
    before, after = (rows_of(each / "tokenizer/metrics.jsonl")[-1]["val_psnr"] for each in (tiny, tmp_path))
    assert after == pytest.approx(before, abs=1)
    data = write(shutil.copytree(shapes, tmp_path / "data"), {"000.txt": "a crimson box"})
    studio = Studio.load(genstudio.train("all", data, tmp_path / "tuned", init=tiny, steps=1))
    assert studio.tokenizer.hash == Studio.load(tiny).tokenizer.hash and not studio.vocabulary.unknown_words(
        "crimson disc"
    )
    with pytest.raises(StudioError, match="do not fit"):
        genstudio.train("generator", data, tmp_path / "wider", init=tiny, steps=1, set=["width=128"])


def test_bad_files_and_long_captions_are_counted_at_the_start(run, refused, tmp_path):
    data = write(write_shapes(tmp_path / "data", 4), {"bad.png": b"x", "bare.png": encoded(), "000.txt": "red " * 5000})
    status, _, error = run(*command("generator", data, tmp_path / "run", 2))
    assert status == 0 and "5 pictures, 4 with captions, 1 skipped" in error and "1 of 4 captions are longer" in error
    bare, bad = write(tmp_path / "bare", {"a.png": encoded()}), write(tmp_path / "bad", {"a.png": b"x", "a.txt": "a"})
    assert "has a caption" in refused("train", "all", bare, "--out", tmp_path / "none")
    assert "no readable picture" in refused("train", "all", bad, "--out", tmp_path / "none")
    assert not (tmp_path / "none").exists()


def test_train_all_needs_only_a_time(shapes, tmp_path):
    studio = Studio.load(genstudio.train("all", shapes, tmp_path, minutes=0.05))
    assert studio.generate("a red disc", 1)[0].image.size == (16, 16) and studio.reranker
    assert (tmp_path / "report.html").is_file() and list(tmp_path.glob("previews/*.png"))


@pytest.mark.parametrize("change", ["accumulate=4", "checkpoint_activations=true"])
def test_saving_memory_changes_no_loss(shapes, tmp_path, change):
    losses = []
    for name, more in (("plain", []), ("lean", [change])):
        genstudio.train(
            "generator", shapes, tmp_path / name, size=32, steps=5, set=[*SMALL["generator"], "precision=fp32", *more]
        )
        losses.append(rows_of(tmp_path / name / "metrics.jsonl")[-1]["val_loss"])
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_training_goes_on_when_compiling_fails(monkeypatch, run, shapes, tmp_path):
    compile_with = torch.compile
    monkeypatch.setattr(torch, "compile", lambda model, **_: compile_with(model, backend=lambda *_: 1 / 0))
    status, _, error = run(*command("generator", shapes, tmp_path, 2, "--set", "compile=true"))
    assert status == 0 and "without torch.compile" in error


def test_tensorboard_is_written_when_asked(run, shapes, tmp_path):
    assert run(*command("scorer", shapes, tmp_path, 2, "--set", "tensorboard=true"))[0] == 0
    assert b"val_accuracy" in next((tmp_path / "tensorboard").iterdir()).read_bytes()


def test_the_learning_rate_ends_with_the_time():
    config = TrainConfig(minutes=10, warmup=9, cooldown=0.5)
    rates = [
        Budget(config, step, seconds).rate for step, seconds in ((0, 0), (50, 100), (60, 300), (70, 450), (80, 600))
    ]
    assert rates == pytest.approx([0.1, 1, 1, 0.5, 0])


def test_muon_agrees_with_torchs():
    torch.manual_seed(0)
    ours, theirs = (torch.zeros(48, 16, requires_grad=True) for _ in range(2))
    optimizers = Muon([ours], 0.1, 0.1, torch.float32), torch.optim.Muon([theirs], lr=0.1, weight_decay=0.1)
    for _ in range(3):
        ours.grad = torch.randn(48, 16)
        theirs.grad = ours.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (ours - theirs).norm() < 0.03 * theirs.norm()


def test_pictures_with_the_same_caption_are_not_each_others_negatives():
    matches = torch.tensor([[1.0, 1, 0], [1, 1, 0], [0, 0, 1]])
    logits = (50 * matches).requires_grad_()
    contrastive_loss(logits, matches).backward()
    assert logits.grad.abs().max() < 1e-6
