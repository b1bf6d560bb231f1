"""The folder through which the parent and a run's processes talk, even if one dies in a call.

The parent leaves the plan there. Each process appends its events to a file of its own, and keeps
its position in another, which is mapped into memory because it changes twice in every call.
"""

import enum
import faulthandler
import mmap
import os
import pickle
import struct
import time
from pathlib import Path
from typing import NamedTuple

from inbounds.diagnose.model.events import Event
from inbounds.diagnose.model.plan import CallId, Plan

# A position file has the counters, then the latest call's name and strand, then the process's.
_COUNTERS = struct.Struct("8q")
CALLS, INSIDE_CALL, OCCURRENCE, STEPS, TICKS, STATE, RANK, DEADLINE = range(8)
_NAME = struct.Struct("500s")
_CALL = struct.Struct("500s500s")
_SIZE = _COUNTERS.size + _CALL.size + _NAME.size
_HEADER = struct.Struct("qq")  # the time and the length, which precede each event


class State(enum.IntEnum):
    RUNNING = 0
    ENDED = 1
    FAILED = 2
    STOPPED = 3  # by the probe, which ends the whole run


class Position(NamedTuple):
    """The latest call. If not `inside_call`, the script was in the gap that follows it."""

    call_id: CallId
    calls: int
    inside_call: bool
    steps: int = 0


class Process(NamedTuple):
    """How far one process has come."""

    pid: int
    strand: str
    position: Position
    ticks: int
    state: State
    rank: int | None
    deadline: float | None  # on the monotonic clock, when its seconds are used up
    crash: str  # what `faulthandler` wrote, if it met a fatal signal

    @property
    def progress(self) -> int:
        """Zero for a process that only starts others, or loads data."""
        return self.position.calls + self.ticks


def write_plan(folder: Path, plan: Plan) -> None:
    (folder / "plan").write_bytes(pickle.dumps(plan))


def read_plan(folder: Path) -> Plan:
    return pickle.loads((folder / "plan").read_bytes())


class Journal:
    """A process's end. After a fork, `open` gives the new process files of its own."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.open()

    def open(self) -> None:
        pid = os.getpid()
        self._events = self.folder / f"events-{pid}"
        with (self.folder / f"position-{pid}").open("w+b") as file:
            file.truncate(_SIZE)
            self._position = mmap.mmap(file.fileno(), 0)
        self.counters = memoryview(self._position)[: _COUNTERS.size].cast("q")

    def record_crashes(self) -> None:
        faulthandler.enable(os.open(self.folder / f"crash-{os.getpid()}", os.O_WRONLY | os.O_CREAT))

    def name_process(self, strand: str) -> None:
        _NAME.pack_into(self._position, _SIZE - _NAME.size, os.fsencode(strand))

    def enter_call(self, call_id: CallId) -> None:
        name, occurrence, strand = call_id
        _CALL.pack_into(self._position, _COUNTERS.size, name.encode(), os.fsencode(strand))
        counters = self.counters
        counters[OCCURRENCE] = occurrence
        counters[CALLS] += 1
        counters[INSIDE_CALL] = True

    def leave_call(self) -> None:
        self.counters[INSIDE_CALL] = False

    def set_rank(self, rank: int | None) -> None:
        self.counters[RANK] = 0 if rank is None else rank + 1

    def set_deadline(self, deadline: float) -> None:
        self.counters[DEADLINE] = round(min(deadline, 1e12) * 1000)

    def emit(self, event: Event) -> None:
        data = pickle.dumps(event)
        with self._events.open("ab") as file:
            file.write(_HEADER.pack(time.monotonic_ns(), len(data)) + data)


def read_processes(folder: Path) -> list[Process]:
    """In the order of their process ids. It may be called while they run."""
    files = {int(path.name.partition("-")[2]): path for path in folder.glob("position-*")}
    return [_process(pid, files[pid]) for pid in sorted(files)]


def read_events(folder: Path) -> list[tuple[int, Event]]:
    """Each with its process id, in the order of time. One that was cut off is left out."""
    events = []
    for path in folder.glob("events-*"):
        pid, data, end = int(path.name.partition("-")[2]), path.read_bytes(), 0
        while (start := end + _HEADER.size) <= len(data):
            moment, length = _HEADER.unpack_from(data, end)
            end = start + length
            if end <= len(data):
                events.append((moment, pid, pickle.loads(data[start:end])))
    events.sort(key=lambda entry: entry[0])
    return [(pid, event) for _, pid, event in events]


def _process(pid: int, path: Path) -> Process:
    data = path.read_bytes().ljust(_SIZE, b"\0")
    counters = _COUNTERS.unpack_from(data)
    texts = (*_CALL.unpack_from(data, _COUNTERS.size), data[-_NAME.size :])
    name, thread, strand = (os.fsdecode(text.rstrip(b"\0")) for text in texts)

    call_id = CallId(name, counters[OCCURRENCE], thread)
    crash = path.with_name(f"crash-{pid}")
    return Process(
        pid=pid,
        strand=strand,
        position=Position(call_id, counters[CALLS], bool(counters[INSIDE_CALL]), counters[STEPS]),
        ticks=counters[TICKS],
        state=State(counters[STATE]),
        rank=counters[RANK] - 1 if counters[RANK] else None,
        deadline=counters[DEADLINE] / 1000 or None,
        crash=crash.read_text("utf-8", "replace") if crash.exists() else "",
    )
