"""Rebuild dataclasses from JSON's values, holding each field to its annotation."""

import dataclasses
import reprlib
import types
import typing
from typing import Any, NoReturn

_EXPECTED = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}


def rebuilt(value: Any, kind: Any, path: str = "") -> Any:
    """Undo `dataclasses.asdict` and JSON. A ValueError names the first field that does not fit."""
    options = typing.get_args(kind)
    if isinstance(kind, types.UnionType):  # always `X | None`
        return None if value is None else rebuilt(value, options[0], path)
    if typing.get_origin(kind) is tuple:
        return _tuple(value, options, path)
    if dataclasses.is_dataclass(kind):
        return _dataclass(value, kind, path)

    if type(value) is not kind and (kind, type(value)) != (float, int):
        _refuse(path, value, _EXPECTED[kind])
    return value


def damaged(path: str, complaint: str) -> NoReturn:
    raise ValueError(f"This report is damaged: `{path}` {complaint}.")


def _tuple(value: Any, kinds: tuple[Any, ...], path: str) -> tuple[Any, ...]:
    if not isinstance(value, list):
        _refuse(path, value, "a list")
    if kinds[-1] is Ellipsis:
        kinds = kinds[:1] * len(value)
    if len(value) != len(kinds):
        _refuse(path, value, f"a list of {len(kinds)}")
    return tuple(rebuilt(item, kinds[i], f"{path}[{i}]") for i, item in enumerate(value))


def _dataclass(value: Any, kind: Any, path: str) -> Any:
    if not isinstance(value, dict):
        _refuse(path, value, "an object")
    prefix = f"{path}." if path else ""
    fields = {field.name: field for field in dataclasses.fields(kind)}

    for name, field in fields.items():
        if name not in value and field.default is dataclasses.MISSING:
            damaged(prefix + name, "is missing")
    for name in value:
        if name not in fields:
            damaged(prefix + repr(name)[1:-1][:80], "is no field that this version knows")
    return kind(**{n: rebuilt(item, fields[n].type, prefix + n) for n, item in value.items()})


def _refuse(path: str, value: Any, expected: str) -> NoReturn:
    damaged(path, f"is {reprlib.repr(value)}, but should be {expected}")
