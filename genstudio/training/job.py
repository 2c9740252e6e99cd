"""What a user asked to train, and the recipe that follows from it for each kind of model."""

from pathlib import Path
from typing import Any, Literal

from genstudio.attention.patterns import layer_patterns
from genstudio.config import Config, flatten
from genstudio.errors import StudioError
from genstudio.files import store
from genstudio.files.store import Kind
from genstudio.training.recipes import (
    RECIPES,
    bundled_names,
    full_key,
    keys_like,
    merge,
    read_assignments,
    read_recipe,
)

DEFAULT_MINUTES = 10.0
# How `train all` divides its time. The order is the order of training.
SHARES: dict[Kind, float] = {"tokenizer": 0.17, "scorer": 0.08, "generator": 0.75}


class Job(Config, frozen=True):
    kind: Literal["tokenizer", "generator", "scorer", "critic", "all"]
    data: str
    out: str
    config: str | None = None
    set: tuple[str, ...] = ()
    minutes: float | None = None
    steps: int | None = None
    size: int | tuple[int, int] | None = None
    frames: int | None = None
    tokenizer: str | None = None
    init: str | None = None
    save_every: int | None = None

    def __post_init__(self) -> None:
        if self.minutes is not None and self.steps is not None:
            raise ValueError("give --minutes or --steps, not both")
        if self.tokenizer and self.kind in ("tokenizer", "scorer"):
            raise ValueError(
                f"--tokenizer is for generators and critics; to start a {self.kind} from another, use --init"
            )

    @property
    def kinds(self) -> list[Kind]:
        """What gets trained. A tokenizer that is given, or that a generator was built on, stays as it is."""
        if self.kind != "all":
            return [self.kind]
        return [kind for kind in SHARES if kind != "tokenizer" or not (self.tokenizer or self.init)]

    def folder(self, kind: Kind) -> Path:
        out = Path(self.out).expanduser()
        return out / kind if self.kind == "all" and kind != "generator" else out

    def init_folder(self, kind: Kind) -> Path | None:
        if self.init is None:
            return None
        folder = store.find_part(None if self.init == "starter" and not Path(self.init).exists() else self.init, kind)
        if store.read_json(folder / store.CONFIG).get("imported"):
            raise StudioError(f"{self.init} is an imported tokenizer, which cannot be trained; give it as --tokenizer")
        if (found := store.kind_of(folder)) == kind:
            return folder
        if self.kind == "all" and kind == "scorer":
            return None
        raise StudioError(f"--init needs a {kind}, and {self.init} holds {f'a {found}' if found else 'another model'}")

    def settings(self, kind: Kind) -> dict[str, Any]:
        """All that the user decided for this kind, by dotted key. Flags win over `--set`, and that over `--config`."""
        inherited = {}
        if init := self.init_folder(kind):
            inherited = flatten({"model": store.read_json(init / store.CONFIG).get("model", {})})
            if kind == "generator" and inherited.get("model.frames", 1) == 1 and (self.frames or 1) > 1:
                inherited |= _set_moving(inherited)
        flags = {"train.steps": self.steps, "train.save_every": self.save_every, "data.size": self.size}
        flags["data.clip_frames"] = self.frames
        if self.minutes is not None:
            flags["train.minutes"] = self._share_of(self.minutes, kind)  # type: ignore[assignment]
        flags = {key: value for key, value in flags.items() if value is not None}
        default = {"train.minutes": self._share_of(DEFAULT_MINUTES, kind)}
        chosen = merge(kind, default, inherited, self._recipe(kind), self._own(kind, read_assignments(self.set)), flags)
        if isinstance(width := chosen.get("model.width"), int):
            chosen.setdefault("model.heads", width // 64 if width % 64 == 0 else 1)
        return chosen

    def has_recipe(self, kind: Kind) -> bool:
        """Under `train all`, a bundled name applies to the kinds that have a recipe of that name."""
        if self.config is None or Path(self.config).expanduser().is_file():
            return self.config is not None
        return self.config in bundled_names(kind) or not any(self.config in bundled_names(each) for each in self.kinds)

    def _share_of(self, minutes: float, kind: Kind) -> float:
        return minutes * SHARES[kind] / sum(SHARES[each] for each in self.kinds) if self.kind == "all" else minutes

    def _recipe(self, kind: Kind) -> dict[str, Any]:
        if self.config is None or not self.has_recipe(kind):
            return {}
        recipe = read_recipe(kind, self.config)
        return self._own(kind, recipe) if self.kind == "all" else recipe

    def _own(self, kind: Kind, settings: dict[str, Any]) -> dict[str, Any]:
        """The settings meant for `kind`: those under its name, and those under no name that it has a key for."""
        shared: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in settings.items():
            first, _, rest = key.partition(".")
            if first in RECIPES and (first == kind or self.kind == "all"):
                full_key(first, rest)
                own |= {rest: value} if first == kind else {}
            elif keys_like(kind, key) or not any(keys_like(each, key) for each in self.kinds):
                shared[key] = value
        return merge(kind, shared, own)


def _set_moving(model: dict[str, Any]) -> dict[str, Any]:
    """For a generator of pictures: conv layers also look at the frame before, which leaves pictures as they were."""
    names, side = layer_patterns(model["model.schedule"], model["model.layers"]), model["model.conv_size"]
    lag = {"model.frame_lag": model["model.row_lag"] + 2}
    if "nearby" in names:
        return lag
    schedule = ["nearby" if name == "conv" else name for name in names]
    return lag | {"model.schedule": schedule, "model.nearby_size": [3, side, side]}
