"""Do sketches guide, and do masks join up, on pictures or clips that the model never saw?

    python benchmarks/edits.py DATA [--model M] [--held-out SHARE]

With --held-out, only the items that training held out at that share are used. Each is drawn once, unranked, from its
first caption. A sketch is the item's own edges; the figure is the F1 between those and the result's, within a pixel.
A mask is filled with no prompt, and its seam is the mean step in bytes across its border.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from genstudio import Studio
from genstudio.data.dataset import load_dataset
from genstudio.data.prepare import Preparation
from genstudio.data.scan import scan
from genstudio.data.split import split
from genstudio.models.conditions import edges
from genstudio.quality import psnr

BOXES = {"top": (0, 0.4, 0, 1), "centre": (0.3, 0.7, 0.3, 0.7), "bottom": (0.6, 1, 0, 1)}


def f1(made: torch.Tensor, true: torch.Tensor) -> float:
    a, b = (edges(each).movedim(-1, 1) / 255 for each in (made, true))
    precision, recall = ((x * F.max_pool2d(y, 3, 1, 1)).sum() / x.sum().clamp_min(1) for x, y in ((a, b), (b, a)))
    return float(2 * precision * recall / (precision + recall).clamp_min(1e-9))


def seam(pixels: torch.Tensor, mask: torch.Tensor) -> float:
    steps = [pixels[0].float().diff(dim=axis).abs()[mask.diff(dim=axis)] for axis in (0, 1)]
    return float(torch.cat(steps).mean())


def masks(studio: Studio, clips: torch.Tensor) -> None:
    height, width = studio.artist.size
    for name, (top, bottom, left, right) in BOXES.items():
        mask = torch.zeros(height, width, dtype=torch.bool)
        mask[round(top * height) : round(bottom * height), round(left * width) : round(right * width)] = True
        made = torch.stack(
            [studio.generate("", 1, seed=seed, image=clip, mask=mask)[0].pixels for seed, clip in enumerate(clips)]
        )
        steps = [np.mean([seam(clip, mask) for clip in some]) for some in (made, clips)]
        inside = psnr(made[:, :, mask], clips[:, :, mask]).mean()
        print(f"at the {name}: seam {steps[0]:.1f}, in the originals {steps[1]:.1f}; {inside:.1f} dB inside")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--held-out", type=float)
    arguments = parser.parse_args()
    studio = Studio.load(arguments.model)
    dataset = load_dataset(scan(arguments.data), Preparation(*studio.artist.size), studio.artist.frames)
    rows = split(dataset, arguments.held_out, True).held_out if arguments.held_out else dataset.first_rows
    rows = np.random.default_rng(0).permutation(np.intersect1d(dataset.clips_among(rows), dataset.first_rows))[:48]
    clips, prompts = dataset.pixels[rows], [dataset.item(row).captions[0] for row in rows]
    for label in ("without", "with"):
        sketches = [255 - edges(clip) if label == "with" else None for clip in clips]
        made = [
            studio.generate(text, 1, 1, seed=0, sketch=each)[0].pixels
            for text, each in zip(prompts, sketches, strict=True)
        ]
        print(f"{len(rows)} items {label} their sketches: F1 {np.mean(list(map(f1, made, clips))):.2f}")
    if studio.artist.frames == 1:
        masks(studio, clips)


if __name__ == "__main__":
    main()
