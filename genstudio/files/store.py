"""Model folders: `config.json` beside `model.safetensors`. Nothing here ever unpickles."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from genstudio.config import C, Config, parse
from genstudio.errors import StudioError, one_line
from genstudio.files.disk import replacing, write_whole

FORMAT = 1
CONFIG, WEIGHTS, VOCABULARY, WORDS = "config.json", "model.safetensors", "vocabulary.json", "words.json"
GLOSSARY = "glossary.json"
MODEL_FILES = (CONFIG, WEIGHTS, VOCABULARY, WORDS, GLOSSARY)
DOWNLOADED = ("*.json", "*.safetensors", "*.txt", "*.model", "*.jinja")
STARTER = Path(__file__).parent.parent / "starter"

Kind = Literal["tokenizer", "generator", "scorer", "critic"]


def find_folder(name: str | Path | None, wanted: Sequence[str] = DOWNLOADED) -> Path:
    """The starter for `None`, else a local folder, else the `wanted` files of a repository on the Hugging Face hub."""
    if name is None:
        return STARTER
    path = Path(name).expanduser()
    if path.is_dir():
        return path
    if path.exists():
        raise StudioError(f"{name} is a file; a model is the folder that holds {CONFIG}")
    if isinstance(name, Path) or path.parent.is_dir() or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise StudioError(f"there is no model folder at {name}")
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=list(wanted), ignore_patterns="*checkpoints/*"))
    except Exception as error:
        raise StudioError(f"{name} is no folder, and the hub did not supply it: {one_line(error)}") from None


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise StudioError(f"{path.parent} is not a complete model: it has no {path.name}") from None
    except ValueError as error:
        raise StudioError(f"{path} is damaged: {one_line(error)}") from None
    if not isinstance(content, dict):
        raise StudioError(f"{path} is damaged: it does not hold a JSON object")
    return content


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_whole(path, json.dumps(content, indent=2, ensure_ascii=False).encode() + b"\n")


def kind_of(folder: Path) -> str | None:
    """What `folder` holds, or `None` for another program's model."""
    return read_json(folder / CONFIG).get("kind")


def find_part(name: str | Path | None, kind: Kind) -> Path:
    """The folder of a model of `kind`. A generator's folder stands for the parts inside it."""
    folder = find_folder(name)
    return folder / kind if (folder / kind / CONFIG).is_file() else folder


def read_spec(folder: Path, kind: Kind, spec: type[C]) -> C:
    fields = read_json(folder / CONFIG)
    found, version = fields.pop("kind", None), fields.pop("format", None)
    if found != kind:
        raise StudioError(f"{folder} holds {f'a {found}' if found else 'no genstudio model'}, not a {kind}")
    if version != FORMAT:
        raise StudioError(f"{folder} has format {version}, and this genstudio reads format {FORMAT}; upgrade it")
    return parse(spec, fields, folder / CONFIG)


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors of a safetensors file, and its metadata."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except FileNotFoundError:
        raise StudioError(f"{path.parent} is not a complete model: it has no {path.name}") from None
    except safetensors.SafetensorError as error:
        raise StudioError(f"{path} is truncated or damaged: {one_line(error)}") from None


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    try:
        with replacing(path) as scratch:
            scratch.touch()
            mode = scratch.stat().st_mode  # safetensors writes for the owner alone, whatever the umask says
            safetensors.torch.save_file(plain, scratch, metadata)
            scratch.chmod(mode)
    except safetensors.SafetensorError as error:
        raise StudioError(f"cannot write {path}: {one_line(error)}") from None


def load_weights(model: nn.Module, folder: Path) -> None:
    fit_weights(model, read_tensors(folder / WEIGHTS)[0], f"the weights in {folder} do not fit its {CONFIG}")


def fit_weights(model: nn.Module, weights: Mapping[str, Tensor], complaint: str, assign: bool = False) -> None:
    try:
        model.load_state_dict(weights, assign=assign)
    except RuntimeError as error:
        detail = str(error).splitlines()[1].strip()[:160]
        raise StudioError(f"{complaint}: {detail}") from None


def save_model(folder: Path, kind: Kind, spec: Config, weights: Mapping[str, Tensor], half: bool = False) -> None:
    """Write a model. The weights go first, so that a folder with a config is always complete."""
    folder.mkdir(parents=True, exist_ok=True)
    if half:
        weights = {name: _halved(name, tensor) for name, tensor in weights.items()}
    write_tensors(folder / WEIGHTS, weights)
    write_json(folder / CONFIG, {"format": FORMAT, "kind": kind, **spec.as_dict()})


def _halved(name: str, tensor: Tensor) -> Tensor:
    """Drafts are most of a model that has them, and need so little precision that they take a byte each."""
    if not tensor.is_floating_point() or "codebook" in name:
        return tensor
    return tensor.to(
        torch.float8_e4m3fn if name.startswith(("drafter.embed_whole", "drafter.embed_half")) else torch.float16
    )


def copy_model(source: Path, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for name in reversed(MODEL_FILES):
        if (source / name).is_file():
            write_whole(target / name, (source / name).read_bytes())


def model_hash(folder: Path) -> str:
    """Identifies a model by content. JSON counts by value, as git and editors change its line endings."""
    with (folder / WEIGHTS).open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    for name in (CONFIG, VOCABULARY, WORDS, GLOSSARY):
        if (folder / name).is_file():
            digest.update(json.dumps(read_json(folder / name), sort_keys=True).encode())
    return digest.hexdigest()[:12]
