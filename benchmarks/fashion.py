"""`train all` on data that is too large to memorise, judged by a classifier that shares nothing with it.

    python benchmarks/fashion.py folders IDX_FOLDER fashion
    genstudio train all fashion --minutes 10 --out fashion-model
    python benchmarks/fashion.py judge IDX_FOLDER fashion fashion-model

IDX_FOLDER holds Fashion-MNIST (Zalando Research, MIT) as its four .gz files, which Debian's dataset-fashion-mnist has.
"""

import gzip
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from genstudio import Request, Studio
from genstudio.data.dataset import load_dataset
from genstudio.data.prepare import Preparation
from genstudio.data.scan import scan
from genstudio.evaluation.copies import find_copies
from genstudio.evaluation.distributions import coverage
from genstudio.files.disk import cache_folder
from genstudio.files.sheets import contact_sheet

CLASSES = ["t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot"]
EACH = 100  # samples of a class


def read(idx: Path, part: str) -> tuple[Tensor, Tensor]:
    pictures = np.frombuffer(gzip.decompress((idx / f"{part}-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16)
    labels = np.frombuffer(gzip.decompress((idx / f"{part}-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8)
    return torch.tensor(pictures).view(-1, 1, 28, 28), torch.tensor(labels).long()


def folders(idx: Path, data: Path) -> None:
    for number, (picture, label) in enumerate(zip(*read(idx, "train"), strict=True)):
        folder = data / CLASSES[label].replace(" ", "_")
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture[0].numpy()).save(folder / f"{number}.png")


def classifier(idx: Path) -> nn.Sequential:
    """A small convolutional network, trained once for three epochs on the real pictures."""
    torch.manual_seed(0)
    stages = [
        [nn.Conv2d(a, b, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(b), nn.ReLU()] for a, b in ((1, 32), (32, 64))
    ]
    network = nn.Sequential(
        *stages[0], *stages[1], nn.Flatten(), nn.Linear(64 * 49, 128), nn.ReLU(), nn.Linear(128, 10)
    )
    network, stored = network.to(memory_format=torch.channels_last), cache_folder() / "fashion-classifier.pt"
    if not stored.is_file():
        (pictures, labels), optimizer = read(idx, "train"), torch.optim.AdamW(network.parameters())
        batches = torch.cat([torch.randperm(len(labels)) for _ in range(3)]).split(128)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, len(batches))
        for rows in batches:
            optimizer.zero_grad()
            F.cross_entropy(network(pictures[rows] / 255), labels[rows]).backward()
            optimizer.step()
            schedule.step()
        torch.save(network.state_dict(), stored)
    network.load_state_dict(torch.load(stored, weights_only=True))
    return network.eval().requires_grad_(False)


def judge(idx: Path, data: Path, model: Path) -> None:
    network, studio, (test, answers) = classifier(idx), Studio.load(model), read(idx, "t10k")
    print(f"the classifier on the test set: {(network(test / 255).argmax(1) == answers).float().mean():.1%}")
    asked, table = torch.arange(10).repeat_interleave(EACH), load_dataset(scan(data), Preparation(28, 28)).pixels
    real, other = (network[:-1](some / 255) for some in (test[: len(asked)], read(idx, "train")[0][: len(asked)]))
    print(f"recall of real training pictures against the test set: {coverage(real, other):.1%}")
    ways = {"default": (4, 16), "unranked": (EACH, EACH)}
    for label, (count, candidates) in ways.items():
        requests = [
            Request(name, count, candidates, 10_000 * kind + 16 * seed)
            for kind, name in enumerate(CLASSES)
            for seed in range(EACH // count)
        ]
        results = [result for best in studio.generate_many(requests) for result in best]
        samples = torch.stack([result.pixels for result in results])
        features = network[:-1](samples.float().mean(-1) / 255)
        agreed = (network[-1](features).argmax(1) == asked).float()
        copies = find_copies(samples, table, np.arange(len(table)), studio.tokenizer).is_copy.float().mean()
        print(f"{label}: agreement {agreed.mean():.1%}, recall {coverage(real, features):.1%}, copies {copies:.1%}")
        print(
            "  by class:",
            ", ".join(f"{name} {share:.0%}" for name, share in zip(CLASSES, agreed.view(10, -1).mean(1), strict=True)),
        )
        shown = [results[EACH * row + column].image for row in range(10) for column in range(20)]
        contact_sheet(shown, columns=20, cell=56).save(model / f"fashion-{label}.png")


if __name__ == "__main__":
    {"folders": folders, "judge": judge}[sys.argv[1]](*map(Path, sys.argv[2:]))
