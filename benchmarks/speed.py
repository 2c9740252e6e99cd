"""Guided sampling against the peers, in one run, with random weights.

    pip install --no-deps dalle-pytorch rotary-embedding-torch nuwa-pytorch unfoldNd gguf
    python benchmarks/speed.py [--alone]

llama.cpp takes part if `llama-batched-bench` is on PATH. genstudio goes through `Studio.generate`, so it alone is
charged for reading the prompt and decoding pixels. Its seeds are random. The share is that of the blocks' arithmetic
in the machine's matmul peak. Against our default precision, each peer counts at its best one.
"""

import argparse
import math
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean, median

import peers
import torch

from genstudio import Studio
from genstudio.files import store
from genstudio.hardware import has_fast_bf16
from genstudio.models.generator import Generator
from genstudio.models.generator_config import GeneratorSpec
from genstudio.models.tokenizer import Tokenizer
from genstudio.models.tokenizer_config import TokenizerSpec
from genstudio.models.vocabulary import Vocabulary
from genstudio.sampling.packing import PackedLinear
from genstudio.training.recipes import build_recipe, read_recipe

PROMPT = "a red fox on a green hill"
PICTURES = ["reference", "reference-raster"]
MODES = ["auto", "fp32"] if has_fast_bf16(torch.device("cpu")) else ["fp32"]


def random_model(name: str, folder: Path) -> Path:
    torch.manual_seed(0)
    tokenizer = Tokenizer(
        TokenizerSpec(build_recipe("tokenizer", read_recipe("tokenizer", "reference")).model, (64, 64))
    )
    store.save_model(folder / "tokenizer", "tokenizer", tokenizer.spec, tokenizer.state_dict())
    vocabulary, config = (
        Vocabulary.train([PROMPT], peers.WORDS),
        build_recipe("generator", read_recipe("generator", name)).model,
    )
    spec = GeneratorSpec(
        config, 16, 16, ((peers.CODES, 4),), len(vocabulary), store.model_hash(folder / "tokenizer"), 4
    )
    generator = Generator(spec)
    for parameter in generator.parameters():
        torch.nn.init.normal_(parameter, std=parameter.shape[-1] ** -0.5)
    generator.adopt(tokenizer.codebooks)
    store.save_model(folder, "generator", spec, generator.state_dict())
    vocabulary.save(folder)
    return folder


def matmul_peak(dtype: torch.dtype) -> float:
    """Operations a second."""
    square, packed = torch.randn(2048, 2048, dtype=dtype), PackedLinear(torch.nn.Linear(2048, 2048), dtype)
    return 2 * 2048**3 / min(peers.typical(work) for work in (lambda: square @ square, lambda: packed(square)))


def rivals(count: int, codes: int, scratch: Path) -> list[tuple[str, bool, Callable[[], float]]]:
    """Each peer in each of its precisions: its name, whether that is fp32, and how to time it."""
    found: list[tuple[str, bool, Callable[[], float]]] = []
    for dtype in (torch.float32, torch.bfloat16)[: len(MODES)] if codes == 256 else ():
        found += [
            (name, dtype == torch.float32, partial(peer, count, dtype))
            for name, peer in (("transformers", peers.transformers_generate), ("DALLE-pytorch", peers.dalle_pytorch))
        ]
    if codes > 256:
        found.append(("nuwa-pytorch, at least", True, peers.nuwa_pytorch))
    if shutil.which("llama-batched-bench"):
        kinds = ("F32", "Q8_0", "BF16", "F16") if codes == 256 else ("F32", "Q8_0")
        found += [("llama.cpp", kind == "F32", partial(peers.llama_cpp, count, codes, kind, scratch)) for kind in kinds]
    return found


def compare(recipes: list[str], count: int, rounds: int, scratch: Path, alone: bool) -> None:
    """A peer's time is divided by the mean of ours just before and after, as a shared machine's pace drifts."""
    studios = {(name, mode): Studio.load(scratch / name, precision=mode) for name in recipes for mode in MODES}
    codes, own, ratios = studios[recipes[0], "fp32"].generator.layout().size, defaultdict(list), defaultdict(list)

    def time_ours() -> None:
        for key, studio in studios.items():
            own[key].append(peers.typical(partial(studio.generate, PROMPT, count, guidance=peers.GUIDANCE), 0.6))

    time_ours()  # which warms up
    time_ours()
    for number, (peer, in_fp32, timed) in [] if alone else rounds * list(enumerate(rivals(count, codes, scratch))):
        seconds = timed()
        time_ours()
        for key in (key for key in studios if in_fp32 or key[1] != "fp32"):
            ratios[key, peer, number].append(seconds / mean(own[key][-2:]))
    for key, times in own.items():
        least: dict[str, float] = {}
        for (row, peer, _), each in ratios.items():
            if row == key:
                least[peer] = min(median(each), least.get(peer, math.inf))
        seconds, peak = median(times[1:]), matmul_peak(torch.float32 if key[1] == "fp32" else torch.bfloat16)
        share = 2 * 2 * count * codes * 16 * peers.LAYERS * peers.WIDTH**2 / peak / seconds
        against = ", ".join(f"{peer} {ratio:.1f}×" for peer, ratio in least.items())
        print(f"{key[0]} × {count}, {key[1]}: {seconds:.3f} s, {share:.0%} of {peak / 1e9:.0f} GFLOPS; {against}")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    alone = parser.parse_args().alone
    with tempfile.TemporaryDirectory() as scratch:
        for name in (*PICTURES, "reference-video"):
            random_model(name, Path(scratch, name))
        for work in ((PICTURES, 1, 3), (PICTURES, 16, 1), (["reference-video"], 1, 1)):
            compare(*work, Path(scratch), alone)


if __name__ == "__main__":
    main()
