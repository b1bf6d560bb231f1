"""Keep a report small, however long the script's lines, names and messages are."""

import dataclasses
from typing import Any, TypeVar

LONGEST_LINE = 1_000  # characters
MOST_LINES = 40
MOST_ITEMS = {"arguments": 32, "stack": 32, "notes": 40}  # by the name of the field
GAP = " ... "

T = TypeVar("T")


def bounded(value: T) -> T:
    """A copy of a report, or of any part of one, with the middle of whatever is endless cut out."""
    return _bounded(value, "")


def clipped(line: str, length: int = LONGEST_LINE) -> str:
    if len(line) <= length:
        return line
    tail = length // 4
    return line[: length - tail - len(GAP)] + GAP + line[-tail:]


def _bounded(value: Any, field: str) -> Any:
    if isinstance(value, str):
        lines = value.split("\n")
        if len(lines) > MOST_LINES:
            lines[MOST_LINES // 2 : 1 - MOST_LINES // 2] = [GAP.strip()]
        return "\n".join(map(clipped, lines))

    if isinstance(value, tuple):
        items = list(value)
        if field in MOST_ITEMS:
            del items[MOST_ITEMS[field] - 1 : -1]
        if field == "arguments":  # only the finding's own tensors are drawn
            items = [dataclasses.replace(item, picture=None, samples=None) for item in items]
        return tuple(_bounded(item, "") for item in items)

    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [entry.name for entry in dataclasses.fields(value) if entry.name != "command"]
        return dataclasses.replace(value, **{n: _bounded(getattr(value, n), n) for n in names})
    return value
