"""Typed, strict settings. Each component declares its own `Config`; this module checks data against them."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import msgspec

from genstudio.errors import StudioError

Count = Annotated[int, msgspec.Meta(ge=1, le=2**31)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Weight = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
Rate = Annotated[float, msgspec.Meta(ge=0.01, le=240)]  # frames a second
Side = Annotated[int, msgspec.Meta(ge=1, le=4096)]
Width = Annotated[int, msgspec.Meta(ge=1, le=16384)]
Depth = Annotated[int, msgspec.Meta(ge=1, le=256)]


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Immutable settings that refuse unknown keys. Checks across fields go in `__post_init__`, as `ValueError`."""

    def as_dict(self) -> dict[str, Any]:
        return msgspec.json.decode(msgspec.json.encode(self))


C = TypeVar("C", bound=Config)


def parse(kind: type[C], data: Any, source: object) -> C:
    """`data` as a `kind`, or an error that names `source` and the offending key."""
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        message = str(error).replace("Object contains unknown field", "unknown key").replace("`$.", "`")
        raise StudioError(f"{source}: {message}") from None


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{"a": {"b": 1}}` as `{"a.b": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat
