"""The networks of two published dVAEs, laid out so that their weights load by name. Pixels are [B, C, H, W]."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Dvae(nn.Module):
    """The encoder gives a logit for each code."""

    encoder: nn.Module
    decoder: nn.Module

    def __init__(self, codes: int, dim: int) -> None:
        super().__init__()
        self.codebook = nn.Parameter(torch.empty(codes, dim))

    def codes(self, pixels: Tensor) -> Tensor:
        return self.encoder(pixels).argmax(1)

    def pixels(self, vectors: Tensor) -> Tensor:
        return self.decoder(vectors)


def _conv(inputs: int, outputs: int, side: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, side, padding=side // 2)


def _named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, sides: Sequence[int], gain: float) -> None:
        super().__init__()
        self.gain, widths = gain, (inputs, *[outputs // 4] * 3, outputs)
        self.id_path = nn.Identity() if inputs == outputs else _conv(inputs, outputs, 1)
        self.res_path = nn.ModuleDict(
            {f"conv_{at + 1}": _conv(widths[at], widths[at + 1], side) for at, side in enumerate(sides)}
        )

    def forward(self, x: Tensor) -> Tensor:
        hidden = x
        for conv in self.res_path.values():
            hidden = conv(hidden.relu())
        return self.id_path(x) + self.gain * hidden


class OpenAIDvae(Dvae):
    """DALL-E's (appendix A.1): four groups of bottlenecks each way, with a change of scale between them."""

    def __init__(self, width: int, blocks: int, codes: int, dim: int) -> None:
        super().__init__(codes, dim)

        def groups(widths: Sequence[int], sides: Sequence[int], scale: nn.Module) -> dict[str, nn.Module]:
            built: dict[str, nn.Module] = {}
            for at in range(1, 5):
                inputs = [widths[at - 1], *[widths[at]] * (blocks - 1)]
                layers = [Bottleneck(each, widths[at], sides, (4 * blocks) ** -2) for each in inputs]
                named = {f"block_{number}": layer for number, layer in enumerate(layers, 1)}
                built[f"group_{at}"] = _named(**named, scale=scale if at < 4 else nn.Identity())
            return built

        rising = [width * times for times in (1, 2, 4, 8)]
        self.encoder = _named(
            input=_conv(3, width, 7),
            **groups([width, *rising], (3, 3, 3, 1), nn.MaxPool2d(2)),
            output=_named(relu=nn.ReLU(), conv=_conv(8 * width, codes, 1)),
        )
        self.decoder = _named(
            **groups([dim, *reversed(rising)], (1, 3, 3, 3), nn.Upsample(scale_factor=2)),
            output=_named(relu=nn.ReLU(), conv=_conv(width, 6, 1)),
        )

    def pixels(self, vectors: Tensor) -> Tensor:
        return self.decoder(vectors)[:, :3].sigmoid()  # the other three channels are the logit-Laplace scales


class Shortcut(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class DallePytorchDvae(Dvae):
    def __init__(self, levels: int, blocks: int, width: int, codes: int, dim: int, channels: int) -> None:
        super().__init__(codes, dim)

        def scaling(conv: type[nn.Conv2d | nn.ConvTranspose2d], first: int) -> list[nn.Module]:
            return [nn.Sequential(conv(width if at else first, width, 4, 2, 1), nn.ReLU()) for at in range(levels)]

        def residuals() -> list[nn.Module]:
            return [
                Shortcut(_conv(width, width, 3), nn.ReLU(), _conv(width, width, 3), nn.ReLU(), _conv(width, width, 1))
                for _ in range(blocks)
            ]

        self.encoder = nn.Sequential(*scaling(nn.Conv2d, channels), *residuals(), _conv(width, codes, 1))
        start = [_conv(dim, width, 1), *residuals()] if blocks else []
        up = scaling(nn.ConvTranspose2d, width if blocks else dim)
        self.decoder = nn.Sequential(*start, *up, _conv(width, channels, 1))
