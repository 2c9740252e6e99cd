"""The VQGAN family, as settings and weights of diffusers' `VQModel`: its own, taming's, LlamaGen's and Janus's."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from torch import Tensor

from genstudio.errors import StudioError, one_line
from genstudio.files.disk import read_text
from genstudio.importing.checkpoints import renamed, under
from genstudio.models.imported import Conversion
from genstudio.models.tokenizer_config import Foreign

LLAMAGEN_SIZE = 256  # its checkpoints do not say
KEPT = ("encoder.", "decoder.", "quant_conv.", "post_quant_conv.", "quantize.embed", "quantize.proj.")  # no losses


def from_diffusers(config: dict[str, Any], weights: dict[str, Tensor]) -> Conversion:
    options = {key: value for key, value in config.items() if not key.startswith("_")}
    old = {"query": "to_q", "key": "to_k", "value": "to_v", "proj_attn": "to_out.0"}
    weights = renamed(weights, (rf"\.({'|'.join(old)})\.", lambda found: f".{old[found[1]]}."))
    stride, channels = 2 ** (len(options["block_out_channels"]) - 1), options.get("in_channels", 3)
    # Only aMUSEd sets this, and its pixels run from 0 to 1.
    mean, spread = (0.0, 1.0) if options.get("lookup_from_codebook") else (0.5, 0.5)
    foreign = Foreign("diffusers", "vqgan", options, (mean,) * channels, (spread,) * channels)
    return Conversion(foreign, stride, max(8 * stride, options.get("sample_size", 0)), _inside(weights))


def from_taming(weights: dict[str, Tensor], path: Path, config: Path | None) -> Conversion:
    """A checkpoint of its transformer serves too, as it holds the VQGAN."""
    config = config or _yaml_beside(path)
    try:
        model = yaml.safe_load(read_text(config))["model"]["params"]
        model = model["first_stage_config"]["params"] if "first_stage_config" in model else model
        layers = model["ddconfig"]
        widths = [layers["ch"] * times for times in layers["ch_mult"]]
        attends = [layers["resolution"] >> level in layers["attn_resolutions"] for level in range(len(widths))]
        sizes = layers["num_res_blocks"], layers["z_channels"], model["n_embed"], model["embed_dim"]
        options = _options(widths, attends, *sizes, layers["in_channels"])
    except yaml.YAMLError as error:
        raise StudioError(f"{config} is not plain YAML: {one_line(error)}") from None
    except (KeyError, TypeError) as error:
        raise StudioError(f"{config} is not the YAML of a taming-transformers VQGAN ({one_line(error)})") from None
    weights = under("first_stage_model.", weights) or weights
    weights = renamed(weights, (r"^decoder\.up\.(\d+)", lambda found: f"decoder.up.{len(widths) - 1 - int(found[1])}"))
    choice = "logits" if "quantize.proj.weight" in weights else "nearest"
    return _conversion("taming-transformers", options, choice, layers["resolution"], weights)


def from_llamagen(weights: dict[str, Tensor], size: int = LLAMAGEN_SIZE, origin: str = "LlamaGen") -> Conversion:
    """It has no file of settings. All its models differ only in sizes, which the weights show."""
    middle = ("block_1", "attn_1", "block_2")
    weights = renamed(
        weights,
        (r"^encoder\.conv_blocks", "encoder.down"),
        (r"^decoder\.conv_blocks", "decoder.up"),
        (r"\.res\.", ".block."),
        (r"\.mid\.(\d)", lambda found: f".mid.{middle[int(found[1])]}"),
    )
    return from_janus(weights, size, origin)


def from_janus(weights: dict[str, Tensor], size: int, origin: str = "Janus") -> Conversion:
    """LlamaGen's network under transformers' names."""
    blocks = [found for name in weights if (found := re.fullmatch(r"encoder.down.(\d+).block.(\d+).conv2.bias", name))]
    widths = [width for _, width in sorted({int(found[1]): len(weights[found[0]]) for found in blocks}.items())]
    attends = [level == len(widths) - 1 for level in range(len(widths))]
    sizes = (
        len(blocks) // len(widths),
        len(weights["post_quant_conv.bias"]),
        *weights["quantize.embedding.weight"].shape,
    )
    return _conversion(origin, _options(widths, attends, *sizes, channels=3), "cosine", size, weights)  # type: ignore[misc]


def _options(
    widths: Sequence[int], attends: Sequence[bool], blocks: int, latent: int, codes: int, dim: int, channels: int
) -> dict[str, Any]:
    return {
        "in_channels": channels,
        "out_channels": channels,
        "down_block_types": [f"{'Attn' * each}DownEncoderBlock2D" for each in attends],
        "up_block_types": [f"{'Attn' * each}UpDecoderBlock2D" for each in reversed(attends)],
        "block_out_channels": list(widths),
        "layers_per_block": blocks,
        "latent_channels": latent,
        "num_vq_embeddings": codes,
        "vq_embed_dim": dim,
    }


def _conversion(origin: str, options: dict[str, Any], choice: Any, size: int, weights: dict[str, Tensor]) -> Conversion:
    """For taming's names, with the decoder's levels numbered in the order that they run."""
    weights = renamed(
        {name: value for name, value in weights.items() if name.startswith(KEPT)},
        (r"\.(down|up)\.(\d+)\.", r".\1_blocks.\2."),
        (r"\.(down|up)sample\.", r".\1samplers.0."),
        (r"\.block\.", ".resnets."),
        (r"\.attn\.", ".attentions."),
        (r"\.mid\.block_(\d)", lambda found: f".mid_block.resnets.{int(found[1]) - 1}"),
        (r"\.mid\.attn_1", ".mid_block.attentions.0"),
        (r"\.nin_shortcut\.", ".conv_shortcut."),
        (r"\.norm_out\.", ".conv_norm_out."),
        (r"\.norm\.", ".group_norm."),
        (r"\.([qkv])\.", r".to_\1."),
        (r"\.proj_out\.", ".to_out.0."),
        (r"^quantize\.embed\.", "quantize.embedding."),
    )
    weights = {
        name: value.flatten(1) if ".to_" in name and value.ndim == 4 else value for name, value in weights.items()
    }
    half = (0.5,) * options["in_channels"]
    stride = 2 ** (len(options["block_out_channels"]) - 1)
    return Conversion(Foreign(origin, "vqgan", options, half, half, choice), stride, size, _inside(weights))


def _inside(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return renamed(weights, ("^", "model."), (r"^model\.quantize\.proj\.", "logits."))


def _yaml_beside(path: Path) -> Path:
    """Of the same name, or the only one there, or in `configs/` beside `checkpoints/` as its training leaves them."""
    beside = sorted(each for each in path.parent.iterdir() if each.suffix.lower() in (".yaml", ".yml"))
    logged = sorted(path.resolve().parent.parent.glob("configs/*.yaml"))
    logged = [each for each in logged if not each.stem.endswith("-lightning")]
    found = [each for each in beside if each.stem == path.stem] or beside or logged
    if len(found) != 1:
        there = f"there are {len(found)} beside it" if found else "there is none beside it"
        raise StudioError(f"{path} is a VQGAN, which needs its YAML, and {there}; name it with --config")
    return found[0]
