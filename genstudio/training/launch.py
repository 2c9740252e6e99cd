"""`--nproc`: start the ranks of a job on this machine, and see that none outlives the others."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import torch

from genstudio.errors import StudioError
from genstudio.training.job import Job
from genstudio.training.loop import Stopped, catching_signals
from genstudio.training.world import MEETING_FILE, PARENT

MAX_RANKS = 64
GRACE_SECONDS = 5  # for the other ranks to report, once one has failed


def launch(job: Job, ranks: int) -> None:
    if not 1 <= ranks <= MAX_RANKS:
        raise StudioError(f"--nproc must be from 1 to {MAX_RANKS}, not {ranks}")
    if 0 < torch.cuda.device_count() < ranks and job.settings(job.kinds[0]).get("train.device") != "cpu":
        raise StudioError(f"--nproc is {ranks}, and this machine has {torch.cuda.device_count()} GPUs")
    with tempfile.TemporaryDirectory() as scratch, catching_signals() as signalled:
        verdict = Path(scratch) / "verdict"
        shared = {
            "WORLD_SIZE": str(ranks),
            PARENT: str(os.getpid()),
            MEETING_FILE: str(Path(scratch) / "meeting"),  # no port, so runs cannot collide
            "OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // ranks)),
            **({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}),
        }
        command = [sys.executable, "-m", "genstudio.training.rank", msgspec.json.encode(job).decode(), str(verdict)]
        processes = [
            subprocess.Popen(
                command, env=os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank}, start_new_session=True
            )
            for rank in map(str, range(ranks))
        ]
        try:
            deadline = float("inf")
            while None in (codes := [process.poll() for process in processes]) and time.monotonic() < deadline:
                if signalled.is_set():
                    signalled.clear()
                    processes[0].send_signal(signal.SIGTERM)  # it tells the others, at a step that they agree on
                if any(codes):
                    deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
                time.sleep(0.1)
        finally:
            for process in processes:
                process.kill()
                process.wait()
        if verdict.is_file():
            raise (Stopped if codes[0] == 130 else StudioError)(verdict.read_text())
        if failed := [rank for rank, code in enumerate(codes) if code]:
            first = min(failed, key=lambda rank: codes[rank] or 0)  # one that a signal killed, before those it broke
            raise StudioError(
                f"rank {first} ended with status {codes[first]}; the same command resumes from the last save"
            )
