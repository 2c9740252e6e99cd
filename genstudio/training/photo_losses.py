"""Optional tokenizer losses that trade PSNR for texture, which photographs want: perceptual and adversarial."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from genstudio.models.features import FeatureModel
from genstudio.models.pixels import to_float
from genstudio.training.task import Objective, Tensors


class Perceptual:
    """The distance between unit-length features of a frozen vision model, over its first layers."""

    LAYERS = 4

    def __init__(self, name: str) -> None:
        self.features = FeatureModel(name)

    def __call__(self, made: Tensor, real: Tensor) -> Tensor:
        with torch.no_grad():
            targets = self.features.layers(real)[: self.LAYERS]
        pairs = zip(self.features.layers(made), targets, strict=False)
        return torch.stack([(1 - F.cosine_similarity(a.float(), b.float(), dim=-1)).mean() for a, b in pairs]).mean()


def _patch_critic(channels: int) -> nn.Module:
    widths = [channels, 32, 64, 128]
    layers: list[nn.Module] = []
    for index in range(3):
        layers += [nn.Conv2d(widths[index], widths[index + 1], 4, 2, 1), nn.LeakyReLU(0.2)]
    network = nn.Sequential(*layers)
    network.add_module("unembed", nn.Conv2d(widths[-1], 1, 3, padding=1))
    return network


def _verdicts(network: nn.Module, pixels: Tensor) -> Tensor:
    return network(pixels.flatten(0, 1).permute(0, 3, 1, 2)).float()


class Adversary(Objective):
    """Tells real patches from reconstructed ones, by a hinge loss."""

    def __init__(self, channels: int) -> None:
        super().__init__(_patch_critic(channels))
        # The tokenizer's loss runs through a frozen twin, as an engine may have split the real weights among ranks.
        twin = _patch_critic(channels).requires_grad_(False)
        self.follow = twin.load_state_dict
        self.fooling_loss = lambda made: F.softplus(-_verdicts(twin.to(made.device), made)).mean()

    def forward(self, batch: Tensors) -> Tensors:
        real, made = _verdicts(self.model, torch.cat([to_float(batch["pixels"]), batch["made"]])).chunk(2)
        return {"loss": (1 - real).relu().mean() + (1 + made).relu().mean()}
