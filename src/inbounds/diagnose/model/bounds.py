"""Keep a report small and plain, whatever the script's lines, names and messages hold."""

import dataclasses
from typing import Any

LONGEST_LINE = 1_000  # characters
MOST_LINES = 40
MOST_ITEMS = {"arguments": 32, "stack": 32, "notes": 40}  # by the name of the field
GAP = " ... "


def clipped(line: str, length: int = LONGEST_LINE) -> str:
    if len(line) <= length:
        return line
    tail = length // 4
    return line[: length - tail - len(GAP)] + GAP + line[-tail:]


def printable(text: str) -> str:
    """Names, source lines and messages are the user's, and must not steer what shows them."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def bounded(value: Any, field: str = "") -> Any:
    """A copy of a part of a report, with the middle of whatever is endless cut out."""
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
        return tuple(bounded(item, "") for item in items)

    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [entry.name for entry in dataclasses.fields(value)]
        return dataclasses.replace(value, **{n: bounded(getattr(value, n), n) for n in names})
    return value
