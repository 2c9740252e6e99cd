"""Other software at the size of the `reference` recipes, with random weights: 8 layers of width 384, 1,000 codes.

Each function times guided sampling of codes and gives seconds. No peer is charged for decoding pixels.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from unittest.mock import MagicMock

import torch

WIDTH, LAYERS, HEADS, CODES, WORDS, PROMPT, GUIDANCE = 384, 8, 6, 1000, 512, 8, 3.0
# What the packages import for their other models and their trainers.
UNUSED = (
    "taming taming.models taming.models.vqgan youtokentome omegaconf pkg_resources axial_positional_embedding ftfy "
    "requests nuwa_pytorch.vqgan_vae nuwa_pytorch.train_vqgan_vae nuwa_pytorch.train_nuwa"
)


def typical(work: Callable[[], object], seconds: float = 1) -> float:
    """The median of as many runs as fit in `seconds`, and of at least one."""
    times: list[float] = []
    while sum(times) < seconds:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return median(times)


def llama(words: int = WORDS) -> torch.nn.Module:
    """Its gated layers of 1,536 hold as many weights as plain ones of 2,304."""
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": WIDTH, "intermediate_size": 4 * WIDTH, "num_hidden_layers": LAYERS}
    config = LlamaConfig(vocab_size=CODES + words, num_attention_heads=HEADS, eos_token_id=None, **sizes)
    config.max_position_embeddings = 4096
    return LlamaForCausalLM(config)


def transformers_generate(count: int, dtype: torch.dtype) -> float:
    """Both guidance passes go in one batch, which is faster than its own `guidance_scale`."""
    model, ids = llama().to(dtype).eval(), torch.randint(CODES, CODES + WORDS, (2 * count, PROMPT))

    def guide(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        chosen = scores[count:, :CODES].lerp(scores[:count, :CODES], GUIDANCE).softmax(-1).multinomial(1)
        return torch.zeros_like(scores).scatter_(1, chosen.repeat(2, 1), 1.0)

    options = {"attention_mask": torch.ones_like(ids), "logits_processor": [guide], "do_sample": False}
    model.generate(ids, max_new_tokens=4, **options)
    return typical(lambda: model.generate(ids, max_new_tokens=256, **options))


def dalle_pytorch(count: int, dtype: torch.dtype) -> float:
    sys.modules.update({name: MagicMock() for name in UNUSED.split() if name not in sys.modules})
    from dalle_pytorch import DALLE, DiscreteVAE

    vae = DiscreteVAE(image_size=64, num_layers=2, num_tokens=CODES, codebook_dim=8, hidden_dim=8)
    sizes = {"dim": WIDTH, "depth": LAYERS, "heads": HEADS, "num_text_tokens": WORDS, "text_seq_len": 32}
    kinds = ("axial_row", "axial_col", "axial_row", "axial_row")
    model = DALLE(vae=vae, attn_types=kinds, optimize_for_inference=True, **sizes)
    vae.decode, text = lambda codes: codes, torch.randint(1, WORDS, (count, 32))
    with torch.autocast("cpu", torch.bfloat16, dtype == torch.bfloat16):
        return typical(lambda: model.generate_images(text, cond_scale=GUIDANCE, use_cache=True), 0.1)


def nuwa_pytorch(timed: int = 40) -> float:
    """A lower bound for 2,560 codes, from the first few: it has no cache, so each code costs more than the last.

    It is in fp32, as its masks overflow under autocast.
    """
    sys.modules.update({name: MagicMock() for name in UNUSED.split() if name not in sys.modules})
    from nuwa_pytorch import nuwa_pytorch as library

    def first_few(steps: range) -> Iterator[int]:
        yield from steps[:timed]
        raise InterruptedError

    vae = SimpleNamespace(image_size=64, num_layers=2, codebook_size=CODES, copy_for_eval=lambda: None)
    sizes = {"dim": WIDTH, "dec_depth": LAYERS, "dec_heads": HEADS, "text_enc_depth": 1, "text_num_tokens": WORDS}
    model, library.tqdm = library.NUWA(vae=vae, max_video_frames=10, enc_reversible=True, **sizes), first_few

    def work() -> None:
        with suppress(InterruptedError):
            model.generate(text=torch.randint(1, WORDS, (1, PROMPT)), cond_scale=GUIDANCE)

    return typical(work, 0.1) * 2560 / timed


def llama_cpp(count: int, codes: int, kind: str, folder: Path) -> float:
    """`llama-batched-bench` with two sequences for each result. It is not charged for choosing the codes either."""
    path = folder / f"{kind}.gguf"
    if not path.exists():
        _write_gguf(path, kind)
    sizes = {
        "-npp": PROMPT,
        "-ntg": codes,
        "-npl": 2 * count,
        "-c": 2 * count * (codes + 256),
        "-t": torch.get_num_threads(),
    }
    command = [
        "llama-batched-bench",
        "-m",
        path,
        "--output-format",
        "jsonl",
        *(f"{x}" for pair in sizes.items() for x in pair),
    ]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    return next(
        json.loads(line[line.index("{") :])["t"]
        for line in (ran.stdout + ran.stderr).splitlines()
        if '"speed_tg"' in line
    )


def _write_gguf(path: Path, kind: str) -> None:
    import gguf

    writer, names = gguf.GGUFWriter(path, "llama"), gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, LAYERS)
    numbers = {"context_length": 4096, "embedding_length": WIDTH, "block_count": LAYERS, "head_count": HEADS}
    for key, value in (numbers | {"feed_forward_length": 4 * WIDTH, "vocab_size": CODES + WORDS}).items():
        getattr(writer, f"add_{key}")(value)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_tokenizer_model("none")
    for name, weight in llama().state_dict().items():
        stored = gguf.GGMLQuantizationType[kind if weight.ndim == 2 else "F32"]
        writer.add_tensor(names.get_name(name, [".weight"]), gguf.quantize(weight.numpy(), stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
