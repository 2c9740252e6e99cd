"""The seam for a published generator: a causal language model that draws a picture's codes in raster order.

A family subclasses `Published`, and is listed in `FAMILIES`. transformers supplies its network and its prompt template.
The loop, the noise, guidance, given codes and ranking are the studio's own.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from genstudio.attention.layout import Layout, layout_of
from genstudio.attention.order import Grid, Order
from genstudio.errors import StudioError, one_line
from genstudio.files import store
from genstudio.hardware import free_memory
from genstudio.models.generator_config import GeneratorConfig, GeneratorSpec
from genstudio.models.published_text import OFFSET, PublishedVocabulary
from genstudio.models.tokenizer import Tokenizer
from genstudio.models.vocabulary import PAD
from genstudio.sampling.packing import PackedLinear

FAMILIES = {"janus": "genstudio.sampling.janus"}  # by `model_type`, the module that has its `FAMILY`
TEXT_LENGTH = 512
WORKING_BYTES = 1.5e9  # beside the weights: a batch's cache, and decoding a picture


class Published(ABC):
    architecture: ClassVar[str]  # its class in transformers
    guidance: ClassVar[float]  # its makers' own

    language: Any  # a transformers model that takes `inputs_embeds`
    head: nn.Module  # from its hidden states to the codes' logits
    tokenizer: Tokenizer
    side: int  # in codes

    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        import transformers

        try:
            self.processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=False)
            model, loaded = getattr(transformers, self.architecture).from_pretrained(
                folder, dtype=dtype, use_safetensors=True, output_loading_info=True
            )
            if missing := sorted(loaded["missing_keys"]):
                raise ValueError(f"it has no weights for {missing[0]}")
            self.take(model.eval().requires_grad_(False))
            self.vocabulary = PublishedVocabulary(self.processor.tokenizer, template=self.template)
        except Exception as error:  # transformers raises many kinds
            raise StudioError(f"cannot load {folder} as {self.architecture}: {one_line(error)[:200]}") from None
        self.device, self.dtype, self.hash = device, dtype, _hash(folder)
        self.tokenizer.float().to(device).hash = self.hash
        for network in (each for each in vars(self).values() if isinstance(each, nn.Module)):
            if network is not self.tokenizer:
                _pack(network.to(device), torch.float32 if network is self.head else dtype)
        drawing = {"order": "raster", "schedule": "full", "guidance": self.guidance, "min_p": 0.0}
        self.config = GeneratorConfig(text_length=TEXT_LENGTH, **drawing)  # type: ignore[arg-type]
        codebooks = tuple((len(codebook), codebook.shape[1]) for codebook in self.tokenizer.codebooks)
        facts = len(self.vocabulary), self.hash, self.tokenizer.stride
        self.spec = GeneratorSpec(self.config, self.side, self.side, codebooks, *facts)

    @abstractmethod
    def take(self, model: Any) -> None:
        """Keep the parts of `model` that drawing needs: the four above, and any that `embed` uses."""

    @abstractmethod
    def template(self, prompt: str) -> list[int]:
        """The ids that ask for a picture."""

    @abstractmethod
    def unprompted(self, ids: list[int]) -> list[int]:
        """What guidance steers away from, for a prompt's ids, if there is no negative prompt."""

    @abstractmethod
    def embed(self, codes: Tensor) -> Tensor:
        """[B, Q] to the language model's inputs."""

    def layout(self, frames: int | None = None) -> Layout:
        grid = Grid(1, self.side, self.side)
        return layout_of(grid, Order.raster(grid), self.device)

    def bytes_per_row(self) -> int:
        """What one pass of one candidate holds in its cache, with a prompt of a usual length."""
        config = self.language.config
        heads = config.num_key_value_heads * config.head_dim
        return 2 * config.num_hidden_layers * heads * (self.side**2 + 64) * self.dtype.itemsize


class PublishedStream:
    """One call's cache."""

    hidden: Tensor

    def __init__(self, model: Published, ids: Tensor, guided: bool) -> None:
        """`ids` [B, L] are the prompts' and, if `guided`, then the negative prompts'."""
        rows = [[each - OFFSET for each in row[1:] if each != PAD] for row in ids.tolist()]
        if guided:
            count, empty = len(rows) // 2, model.template("")
            rows[count:] = [model.unprompted(rows[at]) if row == empty else row for at, row in enumerate(rows[count:])]
        padded = torch.tensor([[-1] * (ids.shape[1] - len(row)) + row for row in rows])
        distinct, places = (each.to(model.device) for each in padded.unique(dim=0, return_inverse=True))
        self.model, self.mask, self.cache = model, distinct >= 0, None
        self._run(model.language.get_input_embeddings()(distinct.clamp_min(0)))
        self.cache.batch_select_indices(places)  # type: ignore[attr-defined]
        self.mask, self.hidden = self.mask[places], self.hidden[places]

    def _run(self, inputs: Tensor) -> None:
        positions = (self.mask.cumsum(1) - 1).clamp_min(0)[:, -inputs.shape[1] :]
        output = self.model.language(
            inputs_embeds=inputs, attention_mask=self.mask, position_ids=positions, cache=self.cache, use_cache=True
        )
        self.cache, self.hidden = output.cache, output.last_hidden_state[:, -1:]

    def advance(self, slots: Tensor, start: int, stop: int) -> None:
        if start:
            self.mask = F.pad(self.mask, (0, 1), value=True)
            self._run(self.model.embed(slots[:, start - 1 : start, 0]).repeat(len(self.mask) // len(slots), 1, 1))

    def logits(self, chosen: Sequence[Tensor]) -> Tensor:
        return self.model.head(self.hidden)


def family_of(folder: Path) -> type[Published] | None:
    """`None` for what is not in transformers' format."""
    config = store.read_json(folder / store.CONFIG)
    if "kind" in config or not isinstance(name := config.get("model_type"), str):
        return None
    if name == "multi_modality":
        raise StudioError("this Janus needs DeepSeek's own code; use deepseek-community/Janus-Pro-1B or -7B instead")
    if name not in FAMILIES:
        raise StudioError(
            f"{folder} holds a {name[:40]} model; of other programs' generators, only Janus can draw here"
        )
    return import_module(FAMILIES[name]).FAMILY


def check_fits(folder: Path, name: object, device: torch.device, dtype: torch.dtype) -> None:
    """Refuse a published model that is too large. It takes only its `config.json`."""
    if (family := family_of(folder)) is None:
        return
    import transformers

    try:
        with torch.device("meta"):
            model = getattr(transformers, family.architecture)(transformers.AutoConfig.from_pretrained(folder))
    except Exception as error:  # transformers raises many kinds
        raise StudioError(f"the {store.CONFIG} of {name} is not usable: {one_line(error)[:200]}") from None
    weights, free = sum(each.numel() for each in model.parameters()), free_memory(device)
    if (needed := weights * dtype.itemsize + WORKING_BYTES) > free:
        remedy = "; --precision bf16 would fit" * (weights * 2 + WORKING_BYTES <= free)
        raise StudioError(f"{name} needs {needed / 1e9:.1f} GB, and the {device} has {free / 1e9:.1f} GB free{remedy}")


def _pack(network: nn.Module, dtype: torch.dtype) -> None:
    """One layer at a time, so that the weights are never held twice."""
    for path in [path for path, module in network.named_modules() if isinstance(module, nn.Linear)]:
        network.set_submodule(path, PackedLinear(network.get_submodule(path), dtype))  # type: ignore[arg-type]


def _hash(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.glob("*.safetensors")):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:12]
