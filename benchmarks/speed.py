"""Guided sampling against the peers, in one run, with random weights.

    pip install --no-deps dalle-pytorch rotary-embedding-torch nuwa-pytorch unfoldNd gguf
    python benchmarks/speed.py [--alone] [--only auto|fp32]

llama.cpp takes part if `llama-batched-bench` is on PATH. genstudio goes through `Studio.generate`, so it alone is
charged for reading the prompt and decoding pixels. The limit is the blocks' arithmetic at the machine's matmul peak.
"""

import argparse
import shutil
import tempfile
from functools import partial
from pathlib import Path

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
ROWS = [("reference", 1), ("reference", 16), ("reference-raster", 1), ("reference-raster", 16), ("reference-video", 1)]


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
    return 2 * 2048**3 / min(peers.fastest(work, 1) for work in (lambda: square @ square, lambda: packed(square)))


def peer_times(count: int, codes: int, half: bool, scratch: Path) -> dict[str, float]:
    """With `half`, in each precision below fp32 that the peer has."""
    dtype, times = torch.bfloat16 if half else torch.float32, {}
    if codes == 256:
        times = {
            "transformers": peers.transformers_generate(count, dtype),
            "DALLE-pytorch": peers.dalle_pytorch(count, dtype),
        }
    else:
        times["nuwa-pytorch, at least"] = peers.nuwa_pytorch()
    if shutil.which("llama-batched-bench"):
        kinds = ("F32",) if not half else ("Q8_0", "BF16", "F16") if codes == 256 else ("Q8_0",)
        times["llama.cpp"] = min(peers.llama_cpp(count, codes, kind, scratch) for kind in kinds)
    return times


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    parser.add_argument("--only", choices=["auto", "fp32"], help="one precision, not both")
    arguments, modes = parser.parse_args(), ["auto", "fp32"] if has_fast_bf16(torch.device("cpu")) else ["fp32"]
    alone, modes = arguments.alone, [arguments.only] if arguments.only else modes
    with tempfile.TemporaryDirectory() as name:
        scratch, others = Path(name), {}
        models = {recipe: random_model(recipe, scratch / recipe) for recipe in dict(ROWS)}
        for mode in reversed(modes):
            peak = matmul_peak(torch.float32 if mode == "fp32" else torch.bfloat16)
            print(f"\n{mode}: the matmul peak is {peak / 1e9:.0f} GFLOPS", flush=True)
            for recipe, count in ROWS:
                studio = Studio.load(models[recipe], precision=mode)
                codes, weights = studio.generator.layout().size, 16 * peers.LAYERS * peers.WIDTH**2
                ours = peers.fastest(partial(studio.generate, PROMPT, count, seed=0, guidance=peers.GUIDANCE), 4)
                if not alone and (mode, count, codes) not in others:
                    times = peer_times(count, codes, mode != "fp32", scratch)
                    in_fp32 = others.get(("fp32", count, codes), times)  # a peer may be at its best there
                    others[mode, count, codes] = {peer: min(each, in_fp32[peer]) for peer, each in times.items()}
                against = [
                    f"{peer} {each:.2f} s ({each / ours:.1f}×)"
                    for peer, each in others.get((mode, count, codes), {}).items()
                ]
                share = 2 * 2 * count * codes * weights / peak / ours
                print(f"{recipe} × {count}: {ours:.3f} s, {share:.0%} of the limit; {', '.join(against)}", flush=True)


if __name__ == "__main__":
    main()
