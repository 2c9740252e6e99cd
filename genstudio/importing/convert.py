"""`genstudio import`: tell what a source is, convert it, prove that it works, and only then write the folder."""

from pathlib import Path
from typing import Any

import safetensors
import torch

from genstudio.config import parse
from genstudio.errors import StudioError, one_line
from genstudio.files import store
from genstudio.files.cards import write_card
from genstudio.files.disk import new_folder
from genstudio.importing import dvaes, vqgans
from genstudio.importing.checkpoints import Inert, read_checkpoint, under
from genstudio.models.imported import Conversion, ImportedTokenizer
from genstudio.models.tokenizer_config import TokenizerSpec

FORMATS = "a diffusers VQModel, a taming-transformers, LlamaGen or Janus VQGAN, or OpenAI's or DALLE-pytorch's dVAE"
DIFFUSERS_FOLDERS = (".", "vqvae", "vqgan", "movq")  # where pipelines keep theirs
DIFFUSERS_WEIGHTS = ("diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin")
JANUS_SIZE = 384


def import_tokenizer(
    source: str | Path, out: str | Path, *, config: str | Path | None = None, size: int | None = None
) -> TokenizerSpec:
    """Write a tokenizer folder from a file, a folder or a Hugging Face id. `config` is a taming checkpoint's YAML."""
    path = Path(source).expanduser()
    with new_folder(Path(out).expanduser()) as folder:
        try:
            found = _from_file(path, Path(config) if config else None) if path.is_file() else _from_folder(source)
            spec = _spec(found, size or found.size, source)
            with torch.device("meta"):  # which allocates nothing, whatever sizes the settings claim
                tokenizer = ImportedTokenizer(spec)
            weights = {f"network.{name}": value.detach().float() for name, value in found.weights.items()}
            store.fit_weights(tokenizer, weights, f"the weights of {source} do not fit its settings", assign=True)
            if not all(value.isfinite().all() for value in weights.values()):
                raise StudioError(f"{source} holds weights that are not finite numbers")
            tokenizer.eval().round_trip(torch.zeros(1, 1, found.stride, 2 * found.stride, len(found.foreign.mean)))
        except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError, IndexError, RuntimeError) as error:
            lacking = "it lacks " * isinstance(error, KeyError)
            raise StudioError(f"{source} is not a whole tokenizer: {lacking}{one_line(error)[:160]}") from None
        store.save_model(folder, "tokenizer", spec, {name: value.clone() for name, value in weights.items()})
        write_card(folder)
    return spec


def _spec(found: Conversion, size: int, source: object) -> TokenizerSpec:
    if size % found.stride:
        raise StudioError(f"the tokenizer's stride, {found.stride}, does not divide a size of {size}")
    if (channels := len(found.foreign.mean)) not in (3, 4):
        raise StudioError(f"{source} takes {channels} channels, and pictures here have 3 or 4")
    model = {"stride": found.stride, "channels": channels, "parts": 1}
    return parse(TokenizerSpec, {"model": model, "size": (size, size), "imported": found.foreign.as_dict()}, source)


def _from_folder(source: str | Path) -> Conversion:
    if not Path(source).expanduser().exists() and Path(source).suffix.lower() in (".ckpt", ".pt", ".pth", ".pkl"):
        raise StudioError(f"there is no file at {source}")
    folder = store.find_folder(source, [f"*{store.CONFIG}"])
    if any((folder / f"{name}.pkl").is_file() for name in ("encoder", "decoder")):
        return dvaes.from_openai(folder)
    for inner in (name for name in DIFFUSERS_FOLDERS if (folder / name / store.CONFIG).is_file()):
        config = store.read_json(folder / inner / store.CONFIG)
        if config.get("_class_name") == "VQModel":
            for name in ((Path(inner) / name).as_posix() for name in DIFFUSERS_WEIGHTS):
                if (path := store.find_folder(source, [name]) / name).is_file():
                    return vqgans.from_diffusers(config, read_checkpoint(path))
            raise StudioError(f"{source} has no {DIFFUSERS_WEIGHTS[0]}")
        if config.get("model_type") == "janus":
            weights = _tensors_under("model.vqmodel.", store.find_folder(source, ["*.safetensors"]))
            return vqgans.from_janus(weights, config.get("vision_config", {}).get("image_size", JANUS_SIZE))
        if config.get("kind"):
            raise StudioError(f"{source} is a genstudio model already")
    inside = [path for pattern in ("*.ckpt", "checkpoints/*.ckpt", "*.pt") for path in sorted(folder.glob(pattern))]
    remedy = f"; name a file in it, such as {inside[0].relative_to(folder)}" if inside else ""
    raise StudioError(f"{source} is not {FORMATS}{remedy}")


def _tensors_under(prefix: str, folder: Path) -> dict[str, torch.Tensor]:
    """Only these are read, of what may be many gigabytes."""
    weights: dict[str, torch.Tensor] = {}
    for path in sorted(folder.glob("*.safetensors")):
        try:
            with safetensors.safe_open(path, "pt") as file:
                weights |= {name: file.get_tensor(name) for name in file.keys() if name.startswith(prefix)}  # noqa: SIM118
        except safetensors.SafetensorError as error:
            raise StudioError(f"{path} is truncated or damaged: {one_line(error)}") from None
    if not weights:
        raise StudioError(f"{folder} has no safetensors with the tokenizer's weights")
    return under(prefix, weights)


def _from_file(path: Path, config: Path | None) -> Conversion:
    if path.name in (store.CONFIG, *DIFFUSERS_WEIGHTS):
        return _from_folder(path.parent)
    if path.suffix.lower() in (".yaml", ".yml"):
        raise StudioError(f"{path} holds settings; name the checkpoint, and give this with --config")
    content: Any = read_checkpoint(path)
    if isinstance(content, Inert) and "vocab_size" in vars(content):
        return dvaes.from_openai(path.parent)
    content = content if isinstance(content, dict) else {}
    if isinstance(content.get("vae_params"), dict):  # a whole dalle.pt
        return dvaes.from_dalle_pytorch(content["vae_params"], under("vae.", content["weights"]))
    if "hparams" in content and "codebook.weight" in content.get("weights", {}):
        return dvaes.from_dalle_pytorch(content["hparams"], content["weights"])
    weights = next((content[key] for key in ("ema", "model", "state_dict") if key in content), content)
    if inside := under("gen_vision_model.", weights):  # DeepSeek's own files
        return vqgans.from_llamagen(inside, JANUS_SIZE, "Janus")
    if under("encoder.conv_blocks.", weights):
        return vqgans.from_llamagen(weights)
    if under("encoder.down.", weights) or under("first_stage_model.encoder.down.", weights):
        if not any("quantize." in name for name in weights):
            raise StudioError(f"{path} is an autoencoder with no codebook, so it gives no codes")
        return vqgans.from_taming(weights, path, config)
    raise StudioError(f"{path} is not {FORMATS}")
