"""The folder through which the parent and the child talk, even if the child dies in a call.

The parent leaves the plan there. The child appends its events to one file, and keeps its position
in another, which is mapped into memory because it changes twice in every call.
"""

import mmap
import pickle
import struct
from pathlib import Path
from typing import NamedTuple

from inbounds.diagnose.model.events import Event
from inbounds.diagnose.model.plan import CallId, Plan

_POSITION = struct.Struct("200sqq?")
_LENGTH = struct.Struct("q")  # precedes each event


class Position(NamedTuple):
    """The latest call. If not `inside_call`, the script was in the gap that follows it."""

    call_id: CallId
    calls: int
    inside_call: bool


def write_plan(folder: Path, plan: Plan) -> None:
    (folder / "plan").write_bytes(pickle.dumps(plan))


def read_plan(folder: Path) -> Plan:
    return pickle.loads((folder / "plan").read_bytes())


class Journal:
    """The child's end."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._events = (folder / "events").open("ab", buffering=0)
        with (folder / "position").open("w+b") as file:
            file.truncate(_POSITION.size)
            self._position = mmap.mmap(file.fileno(), 0)

    def move(self, call_id: CallId, calls: int, inside_call: bool) -> None:
        name, occurrence, _ = call_id
        _POSITION.pack_into(self._position, 0, name.encode(), occurrence, calls, inside_call)

    def emit(self, event: Event) -> None:
        data = pickle.dumps(event)
        self._events.write(_LENGTH.pack(len(data)) + data)


def read_position(folder: Path) -> Position:
    data = _contents(folder / "position").ljust(_POSITION.size, b"\0")
    name, occurrence, calls, inside_call = _POSITION.unpack(data)
    call_id = CallId(name.rstrip(b"\0").decode(errors="ignore"), occurrence)
    return Position(call_id, calls, inside_call)


def read_events(folder: Path) -> tuple[Event, ...]:
    """In order, without the last if the child was killed while writing it."""
    data = _contents(folder / "events")
    events = []
    end = 0
    while (start := end + _LENGTH.size) <= len(data):
        end = start + _LENGTH.unpack_from(data, end)[0]
        if end <= len(data):
            events.append(pickle.loads(data[start:end]))
    return tuple(events)


def _contents(path: Path) -> bytes:
    """A child may die before it has made its files."""
    return path.read_bytes() if path.exists() else b""
