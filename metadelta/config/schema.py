"""Turns YAML or JSON into nested dataclasses, and back. Bundles cannot count on pydantic."""

import dataclasses
import difflib
import json
import math
from contextlib import suppress
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from ..errors import MetaDeltaError

T = TypeVar("T")

_hints = cache(get_type_hints)
_DESCRIPTIONS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


@dataclasses.dataclass(frozen=True)
class AtLeast:
    """An annotation that bounds a number, or the length of a list or mapping."""

    minimum: float


Count = Annotated[int, AtLeast(0)]
Positive = Annotated[int, AtLeast(1)]


def parse(kind: type[T], raw: object, source: str) -> T:
    """Build a dataclass. Unknown keys and wrong values are refused, naming `source` and the key."""
    try:
        return _parse(kind, raw, "")
    except ValueError as error:
        raise MetaDeltaError(f"{source}: {error}") from None


def plain(instance: Any) -> dict[str, Any]:
    """The inverse of `parse`."""
    return json.loads(json.dumps(dataclasses.asdict(instance)))


def _parse(kind: Any, raw: Any, key: str) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return raw
    if origin is Annotated:
        value, least = _parse(arguments[0], raw, key), arguments[1].minimum
        if isinstance(value, tuple | dict):
            _require(len(value) >= least, key, f"{least} or more entries long", raw)
        else:
            _require(value >= least, key, f"at least {least}", raw)
        return value
    if origin in (Union, UnionType):
        (other,) = (argument for argument in arguments if argument is not NoneType)
        return None if raw is None else _parse(other, raw, key)
    if origin is Literal:
        _require(raw in arguments, key, f"one of {', '.join(arguments)}", raw)
        return raw
    if origin is tuple:
        _require(isinstance(raw, list | tuple), key, "a list", raw)
        return tuple(_parse(arguments[0], item, f"{key}[{i}]") for i, item in enumerate(raw))
    if origin is dict:
        _require(isinstance(raw, dict), key, "a mapping", raw)
        return {str(k): _parse(arguments[1], v, f"{key}.{k}") for k, v in raw.items()}
    if dataclasses.is_dataclass(kind):
        return _parse_dataclass(kind, raw, key)
    if kind is float and type(raw) in (int, float, str):
        with suppress(ValueError, OverflowError):
            raw = float(raw) if math.isfinite(float(raw)) else str(raw)
    _require(type(raw) is kind, key, _DESCRIPTIONS[kind], raw)
    return raw


def _parse_dataclass(kind: Any, raw: Any, key: str) -> Any:
    _require(isinstance(raw, dict), key or "the file", "a mapping", raw)
    hints = _hints(kind, include_extras=True)
    prefix = f"{key}." if key else ""
    for name in raw:
        if name not in hints:
            close = difflib.get_close_matches(str(name).lower(), hints, n=1)
            advice = f"Did you mean {close[0]}?" if close else f"Known keys: {', '.join(hints)}."
            raise ValueError(f"unknown key {prefix}{name}. {advice}")
    values = {}
    for field in dataclasses.fields(kind):
        name = field.name
        if name in raw:
            values[name] = _parse(hints[name], _over_default(field, raw[name]), prefix + name)
        elif field.default is field.default_factory:
            raise ValueError(f"{prefix}{name} is missing.")
    return kind(**values)


def _over_default(field: dataclasses.Field[Any], raw: Any) -> Any:
    """Keys that a mapping leaves out keep the values of the field's default, not of its class."""
    default: Any = field.default_factory() if callable(field.default_factory) else field.default
    is_partial = dataclasses.is_dataclass(default) and isinstance(raw, dict)
    return plain(default) | raw if is_partial else raw


def _require(holds: bool, key: str, expected: str, raw: object) -> None:
    if not holds:
        raise ValueError(f"{key} must be {expected}, not {raw!r}.")
