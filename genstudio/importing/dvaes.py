"""OpenAI's DALL-E dVAE and DALLE-pytorch's, as settings and weights of the networks in `models/dvaes.py`."""

from pathlib import Path
from typing import Any

from torch import Tensor

from genstudio.errors import StudioError
from genstudio.importing.checkpoints import Inert, read_checkpoint, renamed, weights_of
from genstudio.models.imported import Conversion
from genstudio.models.tokenizer_config import Foreign

OPENAI_SIZE, OPENAI_STRIDE = 256, 8


def from_openai(folder: Path) -> Conversion:
    """From `encoder.pkl` and `decoder.pkl`."""
    halves = {name: read_checkpoint(folder / f"{name}.pkl") for name in ("encoder", "decoder")}
    for name, half in halves.items():
        if not isinstance(half, Inert) or ("n_init" in vars(half)) != (name == "decoder"):
            raise StudioError(f"{folder / name}.pkl is not the {name} of OpenAI's dVAE")
    weights = renamed(
        weights_of(halves["encoder"], "encoder.") | weights_of(halves["decoder"], "decoder."),
        (r"\.blocks\.", "."),
        (r"\.w$", ".weight"),
        (r"\.b$", ".bias"),
    )
    # The decoder's first layer takes one-hot codes, so it is the codebook.
    weights["codebook"] = weights.pop("decoder.input.weight").flatten(1).T + weights.pop("decoder.input.bias")
    sizes = vars(halves["decoder"])
    options = {"width": "n_hid", "blocks": "n_blk_per_group", "codes": "vocab_size", "dim": "n_init"}
    options = {ours: sizes[theirs] for ours, theirs in options.items()}
    foreign = Foreign("OpenAI's dVAE", "openai", options, (-0.125,) * 3, (1.25,) * 3)  # so 0..1 becomes 0.1..0.9
    return Conversion(foreign, OPENAI_STRIDE, OPENAI_SIZE, weights)


def from_dalle_pytorch(settings: dict[str, Any], weights: dict[str, Tensor]) -> Conversion:
    usual = {"num_layers": 3, "num_resnet_blocks": 0, "hidden_dim": 64, "num_tokens": 512, "codebook_dim": 512}
    sizes = (settings.get(key, default) for key, default in usual.items())
    options = dict(zip(("levels", "blocks", "width", "codes", "dim"), sizes, strict=True))
    options["channels"] = channels = settings.get("channels", 3)
    mean, spread = settings.get("normalization", ((0.5, 0.5, 0.5, 0), (0.5, 0.5, 0.5, 1))) or ((0,) * 4, (1,) * 4)
    foreign = Foreign("DALLE-pytorch", "dalle-pytorch", options, tuple(mean[:channels]), tuple(spread[:channels]))
    weights = renamed(weights, (r"^codebook\.weight", "codebook"), (r"\.net\.", "."))
    return Conversion(foreign, 2 ** options["levels"], settings.get("image_size", 256), weights)
