"""Real two-rank DeepSpeed on the CPU, against one process."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tarfile
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file
from support import SMALL, options, rows_of, wait_until

from genstudio import Studio
from genstudio.files.runs import read_metrics

pytestmark = pytest.mark.skipif(not find_spec("deepspeed") and not os.environ.get("CI"), reason="needs DeepSpeed")

ADAMW = ["optimizer=adamw", "clip=0.5"]
# name: kind, DeepSpeed's settings, and changes to the recipe
CASES = {
    **{f"muon-zero{stage}": ("generator", f"zero{stage}", []) for stage in range(4)},
    **{f"adamw-zero{stage}": ("generator", f"zero{stage}", ADAMW) for stage in range(4)},
    "lean": ("generator", "zero3", ["accumulate=2", "checkpoint_activations=true", "predict_text=true"]),
    "offload-zero2": ("generator", "zero2-offload", []),
    "offload-zero3": ("generator", "zero3-offload", ADAMW),
    "bf16": ("generator", "zero2", ["precision=bf16"]),
    "tokenizer": ("tokenizer", "zero3", ["adversarial=0.05", "adversarial_start=0"]),
    "scorer": ("scorer", "zero2", []),
    "critic": ("critic", "zero3", []),
    "vq": ("tokenizer", "zero1", ["quantizer.kind=vq", "quantizer.codes=32"]),
}


def arguments(kind, data, out, *changes, steps=6):
    settings = options(*SMALL[kind], "precision=fp32", "warmup=0", *changes)
    return ["train", kind, str(data), f"--out={out}", "--size=32", f"--steps={steps}", "--save-every=3", *settings]


def losses(folder):
    return [row["loss"] for row in rows_of(folder / "metrics.jsonl")]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def one_tar(shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tar")
    with tarfile.open(folder / "only.tar", "w") as archive:
        archive.add(shapes, ".")
    return folder


@pytest.fixture(scope="module")
def two_ranks(one_tar, tmp_path_factory):
    """Every case, under one torchrun, since starting the ranks takes longer than training them."""
    out = tmp_path_factory.mktemp("ranks")
    jobs = [
        [name, None, arguments(kind, one_tar, out / name, f"deepspeed={zero}", *more)]
        for name, (kind, zero, more) in CASES.items()
    ]
    for name in ("muon-zero0", "muon-zero2", "muon-zero3", "offload-zero3"):
        kind, zero, more = CASES[name]
        # Once ZeRO-3 has run in a process, the other stages round differently there. So the unbroken run is repeated.
        jobs.append(
            [f"whole-{name}", None, arguments(kind, one_tar, out / f"whole-{name}", f"deepspeed={zero}", *more)]
        )
        again = arguments(kind, one_tar, out / f"resumed-{name}", f"deepspeed={zero}", *more)
        jobs += [[f"resumed-{name}", 2, again], [f"resumed-{name}", None, again]]
    jobs.append(["halfway", 2, arguments("generator", one_tar, out / "halfway", "deepspeed=zero3")])
    (out / "jobs.json").write_text(json.dumps(jobs))
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    done = subprocess.run(
        [*torchrun, Path(__file__).with_name("ranks.py"), out], capture_output=True, text=True, timeout=280
    )
    if done.returncode:
        pytest.fail(done.stderr[-6000:], pytrace=False)
    return out


@pytest.mark.parametrize("name", [name for name in CASES if name != "vq"])
def test_two_ranks_match_one_process(run, two_ranks, one_tar, tmp_path, name):
    kind, _, more = CASES[name]
    assert run(*arguments(kind, one_tar, tmp_path, *more))[0] == 0
    tolerance = {"bf16": 2e-2, "tokenizer": 5e-3}.get(name, 2e-4)  # rounding can tip a position into the next code
    assert losses(two_ranks / name) == pytest.approx(losses(tmp_path), rel=tolerance)
    assert losses(tmp_path)[1] < 0.97 * losses(tmp_path)[0]
    ours, theirs = (load_file(folder / "model.safetensors") for folder in (tmp_path, two_ranks / name))
    assert {key: value.shape for key, value in ours.items()} == {key: value.shape for key, value in theirs.items()}


@pytest.mark.parametrize("name", CASES)
def test_the_ranks_end_with_equal_weights_and_codebooks(two_ranks, name):
    first, second, exported = (
        load_file(two_ranks / each) for each in (f"{name}.0", f"{name}.1", f"{name}/model.safetensors")
    )
    assert all(torch.equal(first[key], second[key]) and torch.equal(first[key], exported[key]) for key in exported)


@pytest.mark.parametrize("name", ["muon-zero0", "muon-zero2", "muon-zero3", "offload-zero3"])
def test_two_ranks_resume_exactly(two_ranks, name):
    whole, resumed = (
        load_file(two_ranks / each / "model.safetensors") for each in (f"whole-{name}", f"resumed-{name}")
    )
    torch.testing.assert_close(resumed, whole, atol=0, rtol=0)


def test_a_run_goes_on_and_is_sampled_where_deepspeed_is_absent(monkeypatch, run, refused, two_ranks, one_tar):
    monkeypatch.setitem(sys.modules, "deepspeed", None)
    command = arguments("generator", one_tar, two_ranks / "halfway")
    assert "`deepspeed` extra" in refused(*command, "--nproc=2")
    status, _, error = run(*command)
    assert status == 0 and "DeepSpeed ZeRO-3 on 2 ranks" in error and "moments are rebuilt" in error
    assert losses(two_ranks / "halfway") == pytest.approx(losses(two_ranks / "muon-zero3"), rel=0.1)
    assert len(Studio.load(two_ranks / "muon-zero3").generate("a red disc")) == 4


def test_nproc_saves_when_stopped_and_leaves_no_rank_when_killed(spawn, one_tar, tmp_path):
    for number in (signal.SIGTERM, signal.SIGKILL):
        rows = len(read_metrics(tmp_path))
        launcher = spawn(*arguments("scorer", one_tar, tmp_path, steps=10**6), "--nproc=2")
        wait_until(lambda: len(read_metrics(tmp_path)) > rows)  # noqa: B023
        ranks = psutil.Process(launcher.pid).children()
        assert len(ranks) == 2
        launcher.send_signal(number)
        _, error = launcher.communicate(timeout=30)  # the pipes close only when the ranks are gone too
        assert re.search(r"saved at step \d+" if number == signal.SIGTERM else "Resuming from step", error)
        assert "Traceback" not in error


def test_a_failure_on_one_rank_ends_both_with_one_line(spawn, one_tar, tmp_path):
    (tmp_path / "mine.txt").touch()
    launcher = spawn(*arguments("scorer", one_tar, tmp_path), "--nproc=2")
    _, error = launcher.communicate(timeout=90)
    assert launcher.returncode == 1 and error.count("\n") == 1 and "holds other files" in error


def test_settings_that_would_mislead_are_refused(refused, one_tar, tmp_path):
    assert "clips Muon" in refused(*arguments("generator", one_tar, tmp_path / "out", "clip=1", "deepspeed=zero2"))
    (tmp_path / "mine.json").write_text('{"train_batch_size": 4}')
    assert "train.batch_size" in refused(
        *arguments("generator", one_tar, tmp_path / "out", f"deepspeed={tmp_path / 'mine.json'}")
    )
