"""How a watched process reports to its parent, even if it is killed in the middle of a call."""

import dataclasses
import json
import mmap
import struct
from pathlib import Path
from typing import Any, NamedTuple

from inbounds.diagnose.report import rebuilt

_POSITION = struct.Struct("200sqq?")
Key = tuple[str, int]  # a call's name, and how many calls of that name there have been


class Position(NamedTuple):
    """The latest call. If not `inside` it, the script was in the gap that follows it."""

    key: Key
    calls: int
    inside: bool


class Journal:
    def __init__(self, folder: Path) -> None:
        self._events = (folder / "events").open("ab", buffering=0)
        with (folder / "position").open("w+b") as file:
            file.truncate(_POSITION.size)
            self._position = mmap.mmap(file.fileno(), 0)

    def move(self, key: Key, calls: int, inside: bool) -> None:
        _POSITION.pack_into(self._position, 0, key[0].encode(), key[1], calls, inside)

    def emit(self, event: str, **fields: Any) -> None:
        self._events.write(json.dumps([event, fields], default=dataclasses.asdict).encode() + b"\n")


def read(folder: Path) -> tuple[Position, dict[str, list[dict[str, Any]]]]:
    """The last position, and the fields of each event, listed by the event's name."""
    path = folder / "position"
    data = path.read_bytes() if path.exists() else b""
    name, count, calls, inside = _POSITION.unpack(data.ljust(_POSITION.size, b"\0"))
    events: dict[str, list[dict[str, Any]]] = {}
    for line in (folder / "events").read_bytes().split(b"\n")[:-1] if data else ():
        event, fields = json.loads(line)
        events.setdefault(event, []).append(rebuilt(fields))
    return Position((name.rstrip(b"\0").decode(errors="ignore"), count), calls, inside), events
