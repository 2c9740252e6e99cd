"""The `reference` tokenizer against DALLE-pytorch's dVAE, at equal training time.

    pip install --no-deps dalle-pytorch
    python benchmarks/tokenizer_peer.py DATA [--seconds 60] [--fit native]

Both turn 64 px into 16×16 of 1,000 codes, from the same training rows and in the same precision. The score is the
mean PSNR of the same held-out rows, through hard codes. The peer is run at several widths, and its best counts.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import torch
from torch import Tensor

import genstudio
from genstudio.data.dataset import Dataset, load_dataset
from genstudio.data.prepare import Preparation
from genstudio.data.scan import scan
from genstudio.data.split import Split, split
from genstudio.hardware import has_fast_bf16
from genstudio.models.pixels import to_bytes
from genstudio.quality import psnr

# What the package imports for its other models.
UNUSED = (
    "taming taming.models taming.models.vqgan youtokentome omegaconf pkg_resources "
    "axial_positional_embedding rotary_embedding_torch ftfy requests"
)
PEERS = {
    "its training script's: width 256": {"hidden_dim": 256, "codebook_dim": 512, "num_resnet_blocks": 2},
    "its class's: width 64": {"hidden_dim": 64, "codebook_dim": 512, "num_resnet_blocks": 0},
    "small: width 64, codebook width 64": {"hidden_dim": 64, "codebook_dim": 64, "num_resnet_blocks": 1},
}


def train_peer(dataset: Dataset, rows: Split, seconds: float, options: dict[str, int]) -> tuple[Tensor, int]:
    """With its training script's Adam, batch size and temperature. Gives the held-out rows as it redraws them."""
    sys.modules.update({name: MagicMock() for name in UNUSED.split()})
    from dalle_pytorch import DiscreteVAE

    def pictures(some: np.ndarray) -> Tensor:
        return dataset.pixels[some][:, 0].permute(0, 3, 1, 2) / 255

    torch.manual_seed(0)
    vae = DiscreteVAE(image_size=64, num_layers=2, num_tokens=1000, **options).to(memory_format=torch.channels_last)
    optimizer, random = torch.optim.Adam(vae.parameters(), 1e-3), np.random.default_rng(0)
    steps, started, temperature = 0, time.monotonic(), 1.0
    while time.monotonic() - started < seconds:
        with torch.autocast("cpu", torch.bfloat16, enabled=has_fast_bf16(torch.device("cpu"))):
            loss = vae(pictures(random.choice(rows.training, 8)), return_loss=True, temp=temperature)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if steps % 100 == 0:
            temperature = max(0.5, temperature * np.exp(-1e-6 * steps))
        steps += 1
    with torch.no_grad():
        made = torch.cat([vae.decode(vae.get_codebook_indices(some)) for some in pictures(rows.held_out).split(32)])
    return to_bytes(made.permute(0, 2, 3, 1)[:, None]), steps  # it decodes to -1..1


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--fit", default="crop")
    parser.add_argument("--crops", type=int, default=16)
    parser.add_argument("--held-out", type=float, default=0.05)
    arguments = parser.parse_args()
    dataset = load_dataset(scan(arguments.data), Preparation(64, 64, 3, arguments.fit, arguments.crops))
    rows = split(dataset, arguments.held_out, captioned_only=False)
    real = dataset.pixels[rows.held_out]
    with tempfile.TemporaryDirectory() as out:
        changes = [f"fit={arguments.fit}", f"crops={arguments.crops}", f"held_out={arguments.held_out}"]
        genstudio.train(
            "tokenizer", arguments.data, out, config="reference", minutes=arguments.seconds / 60, set=changes
        )
        tokenizer = genstudio.Tokenizer.load(out)
    ours = psnr(to_bytes(tokenizer.decode(tokenizer.encode(real))), real).mean()
    print(f"genstudio: {ours:.2f} dB on {len(real)} held-out rows")
    for name, options in PEERS.items():
        made, steps = train_peer(dataset, rows, arguments.seconds, options)
        theirs = psnr(made, real).mean()
        print(
            f"DALLE-pytorch, {name}: {theirs:.2f} dB after {steps} steps; genstudio is {ours - theirs:+.2f}", flush=True
        )


if __name__ == "__main__":
    main()
