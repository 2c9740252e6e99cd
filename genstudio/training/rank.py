"""One rank that `launch` started: `python -m genstudio.training.rank JOB VERDICT_FILE`."""

import os
import sys
from pathlib import Path

import msgspec

from genstudio.errors import StudioError, one_line
from genstudio.training.job import Job
from genstudio.training.start import run_job


def main(job: str, verdict: str) -> int:
    try:
        run_job(msgspec.json.decode(job, type=Job))
    except (StudioError, OSError, KeyboardInterrupt) as error:
        if os.environ["RANK"] == "0":
            Path(verdict).write_text(one_line(error), errors="replace")
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    except RuntimeError as error:
        if "gloo" not in str(error):  # that only says that another rank is gone, which the launcher reports
            raise
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
