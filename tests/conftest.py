import os
import subprocess
import sys

import pytest
import torch
from hypothesis import HealthCheck, settings
from support import TINY, write_shapes, write_slides

import genstudio
from genstudio import cli

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    if config.getoption("numprocesses"):  # the workers have a core each
        os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture
def two_threads():
    """For tests of rounding, which depends on how work is shared out."""
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["GENSTUDIO_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("shapes"))


@pytest.fixture(scope="session")
def tiny(shapes, tmp_path_factory):
    """A finished `train all` on the shapes. Tests copy it before they change it."""
    return genstudio.train("all", shapes, tmp_path_factory.mktemp("tiny") / "model", steps=150, set=TINY)


@pytest.fixture(scope="session")
def slides(tmp_path_factory):
    return write_slides(tmp_path_factory.mktemp("slides"))


@pytest.fixture(scope="session")
def moving(slides, tmp_path_factory):
    """A finished `train all` on the sliding squares, which are clips and pictures together."""
    changes = [*TINY, "generator.batch_size=4", "masked=0.3", "sketched=0.3", "generator.steps=600"]
    return genstudio.train(
        "all", slides, tmp_path_factory.mktemp("moving") / "model", frames=4, set=["steps=150", *changes]
    )


@pytest.fixture(scope="session")
def starter():
    return genstudio.Studio.load()


@pytest.fixture
def run(capsys):
    """Run a command in this process, and give its status, output and error output."""

    def run(*arguments):
        capsys.readouterr()
        status = cli.run([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def refused(run):
    """Run a command that must fail with one line, and give the line."""

    def refused(*arguments):
        status, _, error = run(*arguments)
        assert status != 0
        (line,) = [line for line in error.splitlines() if line.startswith("genstudio: ")]
        assert error.splitlines()[-1] == line
        return line

    return refused


@pytest.fixture
def spawn():
    """Start a command as a process of its own, which does not outlive the test."""
    processes = []

    def spawn(*arguments, launcher=(sys.executable, "-m"), **options):
        command = [*launcher, "genstudio", *map(str, arguments)]
        processes.append(
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)
        )
        return processes[-1]

    yield spawn
    for process in processes:
        process.kill()
        process.wait()
