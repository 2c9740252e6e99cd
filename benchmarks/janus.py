"""Janus in the studio against transformers' own `generate`, with random weights.

    python benchmarks/janus.py

The language model has Janus-Pro-1B's width of 2,048 and its 16,384 codes, but 4 of its 24 layers and 12×12 codes. Both
draw greedily with guidance 5, and only genstudio is charged for decoding pixels.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import peers
import torch

from genstudio import Studio

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from janus_model import generate, save_janus

PROMPT = "a red fox on a hill"


def main() -> None:
    for precision, dtype in (("bf16", torch.bfloat16), ("fp32", torch.float32)):
        with tempfile.TemporaryDirectory() as folder:
            model, processor = save_janus(folder, 2048, 4, 12, 16384, dtype)
            studio, ours, theirs = Studio.load(folder, precision=precision), [], []
            draw = partial(generate, model, processor, PROMPT, guidance_scale=5.0)
            own = peers.typical(lambda: ours.extend(studio.generate(PROMPT, 1, temperature=0)), 5)  # noqa: B023
            other = peers.typical(lambda: theirs.extend(draw()), 5)  # noqa: B023
            same = (ours[0].codes.flatten() == theirs[0]).float().mean()
            print(f"{precision}: genstudio {own:.2f} s, transformers {other:.2f} s; {same:.0%} of the codes are equal")


if __name__ == "__main__":
    main()
