"""The wheel and the notebooks."""

import subprocess
import sys
import zipfile
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parent.parent
# Runs the command line from an unpacked wheel, and fails on any attempt to reach the network.
OFFLINE = """
import sys
def forbid(event, arguments):
    assert event not in ("socket.connect", "socket.getaddrinfo"), event
sys.addaudithook(forbid)
sys.path.insert(0, "site")
import genstudio.cli
assert "site" in genstudio.__file__.split("genstudio")[-2]
assert genstudio.cli.run(["sample", "a fox", "--out", "out"]) == 0
assert genstudio.cli.run(["sample", "a fox moving left", "--frames", "8", "--candidates", "1", "--out", "clip"]) == 0
assert genstudio.cli.run(["search", "out", "a fox"]) == 0
assert not {"torch._dynamo", "transformers", "vector_quantize_pytorch"} & sys.modules.keys()  # each takes seconds
assert genstudio.cli.run(["masks", "--config", "reference", "--out", "masks.png"]) == 0
assert genstudio.cli.run("train all out --out m --config reference --set deepspeed=zero3 --dry-run".split()) == 0
"""


def test_the_wheel_works_offline_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert sum(each.file_size for each in wheel.infolist() if "/starter/" in each.filename) < 50e6
        assert not any(name.startswith("tokenizers/") for name in wheel.namelist())
        wheel.extractall(tmp_path / "site")
    subprocess.run([sys.executable, "-c", OFFLINE], cwd=tmp_path, check=True)
    assert len(list(tmp_path.glob("out/*.png"))) == 4 and len(list(tmp_path.glob("clip/*.mp4"))) == 1


def test_no_python_can_shadow_the_tokenizers_package():
    assert not list(ROOT.glob("tokenizers/**/*.py"))


@pytest.mark.parametrize("name", ["quickstart", "train_a_tokenizer"])
def test_notebooks_run_and_show_pictures(name, tmp_path):
    notebook = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)
    for cell in notebook.cells:
        cell.source = cell.source.replace("MINUTES = 2", "MINUTES = 0.05")
    NotebookClient(notebook, timeout=200, resources={"metadata": {"path": tmp_path}}).execute()
    assert any("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))
