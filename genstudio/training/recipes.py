"""Recipes: TOML files that say how a model is built, fed and trained."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from genstudio.config import Config, Count, Rate, Share, Weight, flatten, parse
from genstudio.errors import StudioError
from genstudio.files.disk import read_text
from genstudio.files.pictures import Fit
from genstudio.files.store import Kind
from genstudio.hardware import Precision
from genstudio.models.critic_config import CriticConfig
from genstudio.models.generator_config import GeneratorConfig
from genstudio.models.scorer import ScorerConfig
from genstudio.models.tokenizer_config import TokenizerConfig
from genstudio.settings import USUAL_FPS

_PACKAGE = Path(__file__).parent.parent
# A wheel carries `tokenizers/` and `configs/` inside the package; a checkout has them beside it.
BUNDLED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent
MAX_SIZE = 2048
FOLDERS = {"tokenizer": "tokenizers"} | {kind: f"configs/{kind}" for kind in ("generator", "scorer", "critic")}


class DataConfig(Config, frozen=True):
    size: int | tuple[int, int] | None = None  # a side, or height and width
    fit: Fit = "crop"
    crops: Annotated[int, msgspec.Meta(ge=1, le=4096)] = 16
    clip_frames: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 1  # of a window; a generator's follow from model.frames
    fps: Rate = USUAL_FPS  # at which clips are read
    held_out: Annotated[float, msgspec.Meta(ge=0, le=0.5)] = 0.05
    caption_column: str | None = None
    glossary: str | None = None  # a file in the data's folder

    def __post_init__(self) -> None:
        # Checked here because msgspec 0.23 crashes on a union of a bounded number and a tuple.
        if not all(1 <= side <= MAX_SIZE for side in self.sides or ()):
            raise ValueError(f"size must be from 1 to {MAX_SIZE} pixels, not {self.size}")

    @property
    def sides(self) -> tuple[int, int] | None:
        return (self.size, self.size) if isinstance(self.size, int) else self.size


class TrainConfig(Config, frozen=True):
    steps: Count | None = None
    minutes: Annotated[float, msgspec.Meta(gt=0, le=1e7)] | None = None
    batch_size: Annotated[int, msgspec.Meta(ge=1, le=65536)] = 16  # over all ranks and accumulation steps
    accumulate: Count = 1
    optimizer: Literal["muon", "adamw"] = "muon"
    muon_lr: Weight = 0.01
    adamw_lr: Weight = 0.003
    draft_lr: Weight = 0.2
    weight_decay: Share = 0.01
    clip: Weight = 0.0
    warmup: Annotated[int, msgspec.Meta(ge=0)] = 20  # steps
    cooldown: Share = 0.6  # the share of the budget over which the learning rate falls to nothing
    seed: Annotated[int, msgspec.Meta(ge=0, le=2**32)] = 0
    precision: Precision = "auto"
    device: str | None = None
    compile: bool | Literal["auto"] = "auto"
    checkpoint_activations: bool = False
    deepspeed: str | None = None  # a JSON file, or the name of a bundled one
    save_every: Count | None = None  # steps
    save_seconds: Weight = 120.0  # applies when `save_every` is not given
    half_weights: bool = False  # store the model in fp16, at half the size
    tensorboard: bool = False

    def __post_init__(self) -> None:
        if self.steps and self.minutes:
            raise ValueError("give steps or minutes, not both")


# These may change between the starts of one run, as they leave what is being learned alone.
FREE_TO_CHANGE = frozenset(
    f"train.{key}"
    for key in (
        *("steps", "minutes", "accumulate", "precision", "device", "compile", "checkpoint_activations"),
        *("deepspeed", "save_every", "save_seconds", "half_weights", "tensorboard"),
    )
)


class TokenizerLoss(Config, frozen=True):
    l1: Weight = 0.05  # beside the squared error, whose weight is 1
    laplace: Weight = 0.05  # in place of `l1`, with a logit-Laplace output; the KL is weighted against it
    quantizer: Weight = 0.02  # of a commitment or entropy loss
    kl: Weight = 6.6  # DALL-E's β, which it reaches after a tenth of the budget
    perceptual: Weight = 0.0
    perceptual_model: str = "microsoft/resnet-50"
    adversarial: Weight = 0.0
    adversarial_start: Share = 0.3  # of the budget
    flip: bool = True
    shift: Share = 0.06  # of a side
    recolour: Share = 0.1  # the share of pictures whose channels are shuffled


class GeneratorLoss(Config, frozen=True):
    text_dropout: Share = 0.1
    text_weight: Share = 0.125  # with `model.predict_text`; the codes get the rest
    code_dropout: Share = 0.0  # the largest share of a picture's input codes that is hidden
    blind: Share = 0.0  # the share of examples with all their input codes hidden, which have only the text to go by
    masked: Share = 0.2  # with `model.edits`, the share of examples that are given some of their codes
    sketched: Share = 0.15  # with `model.sketch`, the share that are given their sketch


class ScorerLoss(Config, frozen=True):
    flip: bool = False
    shift: Share = 0.06
    spliced: Weight = 0.5  # of ranking each picture above itself with a part taken from another
    twins: Weight = 0.0  # of ranking each caption above itself with a colour, thing or place changed


class CriticLoss(Config, frozen=True):
    """For each objective, the share of the pictures that it is given, which is also its weight."""

    matching: Share = 0.5  # telling a caption from its twin
    alignment: Share = 0.5  # of words with a picture's tokens, by optimal transport
    words: Share = 0.25  # filling in masked whole words
    pictures: Share = 0.125  # filling in masked codes, patches or regions
    order: Share = 0.25  # of a clip's frames
    captions: Share = 1.0
    questions: Share = 0.75  # if the data has any
    shift: Share = 0.02
    worn: Share = 0.3  # the share of pictures that are blurred and speckled, as scaling and JPEG do


class Recipe(Config, frozen=True):
    data: DataConfig = DataConfig()
    train: TrainConfig = TrainConfig()


class TokenizerRecipe(Recipe, frozen=True):
    model: TokenizerConfig = TokenizerConfig()
    loss: TokenizerLoss = TokenizerLoss()


class GeneratorRecipe(Recipe, frozen=True):
    model: GeneratorConfig = GeneratorConfig()
    loss: GeneratorLoss = GeneratorLoss()


class ScorerRecipe(Recipe, frozen=True):
    model: ScorerConfig = ScorerConfig()
    loss: ScorerLoss = ScorerLoss()


class CriticRecipe(Recipe, frozen=True):
    model: CriticConfig = CriticConfig()
    loss: CriticLoss = CriticLoss()
    data: DataConfig = DataConfig(fit="pad")

    def __post_init__(self) -> None:
        if self.data.fit == "native":
            raise ValueError("a critic sees whole pictures, so data.fit must be pad or crop")


RECIPES: dict[Kind, type[Recipe]] = {
    "tokenizer": TokenizerRecipe,
    "generator": GeneratorRecipe,
    "scorer": ScorerRecipe,
    "critic": CriticRecipe,
}


def bundled_names(kind: Kind) -> list[str]:
    return sorted(path.stem for path in (BUNDLED / FOLDERS[kind]).glob("*.toml"))


def read_recipe(kind: Kind, name: str | Path) -> dict[str, Any]:
    """The settings of a TOML file or a bundled recipe, by dotted key."""
    path = Path(name).expanduser()
    if not path.is_file():
        if str(name) not in bundled_names(kind):
            choices = ", ".join(bundled_names(kind))
            raise StudioError(f"{name} is neither a file nor a bundled {kind} recipe ({choices})")
        path = BUNDLED / FOLDERS[kind] / f"{name}.toml"
    try:
        return flatten(tomllib.loads(read_text(path)))
    except tomllib.TOMLDecodeError as error:
        raise StudioError(f"{path} is not valid TOML: {error}") from None


def read_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    """`key=value` pairs. A value is TOML, or else plain text."""
    settings = {}
    for assignment in assignments:
        key, equals, value = (piece.strip() for piece in assignment.partition("="))
        if not equals:
            raise StudioError(f"--set takes key=value, such as model.width=128, not {assignment!r}")
        try:
            settings[key] = tomllib.loads(f"value = {value.lower() if value in ('True', 'False') else value}")["value"]
        except tomllib.TOMLDecodeError:
            settings[key] = value
    return flatten(settings)


def keys_like(kind: Kind, key: str) -> list[str]:
    """The dotted keys that `key` may stand for: itself, or itself under a table."""
    known = flatten(RECIPES[kind]().as_dict())
    return [key] if key in known else [each for each in known if each.partition(".")[2] == key]


def full_key(kind: Kind, key: str) -> str:
    matches = keys_like(kind, key)
    if len(matches) > 1:
        raise StudioError(f"{key} could be {' or '.join(matches)}; say which")
    if not matches:
        import difflib

        close = difflib.get_close_matches(key, flatten(RECIPES[kind]().as_dict()), 1, 0.5)
        raise StudioError(f"unknown key {key} in a {kind} recipe" + (f"; did you mean {close[0]}?" if close else ""))
    return matches[0]


def merge(kind: Kind, *layers: dict[str, Any]) -> dict[str, Any]:
    """Later layers win. A budget in steps displaces one in minutes, and the reverse."""
    merged: dict[str, Any] = {}
    for layer in layers:
        layer = {full_key(kind, key): value for key, value in layer.items()}
        if layer.get("train.steps") is not None or layer.get("train.minutes") is not None:
            merged |= {"train.steps": None, "train.minutes": None}
        merged |= layer
    return merged


def build_recipe(kind: Kind, settings: dict[str, Any]) -> Any:
    """A checked recipe of `kind`: the built-in values, overlaid with `settings`."""
    tree: dict[str, Any] = {}
    for key, value in merge(kind, flatten(RECIPES[kind]().as_dict()), settings).items():
        *tables, last = key.split(".")
        table = tree
        for name in tables:
            table = table.setdefault(name, {})
        table[last] = value
    return parse(RECIPES[kind], tree, f"{kind} recipe")
