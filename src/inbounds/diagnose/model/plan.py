"""What the parent asks of one run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

# Which end of each tensor lies against its guard pages.
Side = Literal["after", "before"]
SIDES: tuple[Side, ...] = ("after", "before")

# Until the first optimizer step, a long pause between calls is taken for importing or loading. So
# many seconds of such pauses do not count against a plan's.
SETUP_SECONDS = 60.0
LONG_PAUSE = 1.0


class CallId(NamedTuple):
    """Names the same call in every run of a script that goes the same way."""

    name: str
    occurrence: int  # among the calls of that name, from 1, in its strand
    strand: str = ""  # the process and the thread. Empty for the script's own main thread


@dataclass(frozen=True)
class Request:
    """Asks for one observer. A subclass names it, and its fields are that observer's settings.

    The observer is named and not imported, because it needs torch and the parent does not.
    """

    observer: ClassVar[str]  # "module:Class"
    asynchronous: ClassVar[bool] = False  # whether its run must not wait for each launch
    needs_entropy: ClassVar[bool] = False  # whether unseeded generators must differ between runs


@dataclass(frozen=True)
class ReplayRequest(Request):
    """Asks for experiments at the point where an earlier run failed."""

    call_id: CallId


@dataclass(frozen=True)
class IsolatePointers(ReplayRequest):
    """In the gap after that call, make all raw pointers harmless but the `kept` ones."""

    observer = "inbounds.diagnose.probe.raw:PointerReplay"

    kept: tuple[int, ...]


class Window(NamedTuple):
    """The part of a long process that is watched, in the ticks of `probe/ticks.py`."""

    first: int
    last: int | None  # the run is stopped after it


class Region(NamedTuple):
    """What one call of `torch.compile` was given, and where."""

    name: str
    file: str
    line: int


@dataclass(frozen=True)
class Follow:
    """Run the script as its user does, with no observer, and only count its ticks."""

    checks_weights: bool = False  # stop once they hold a NaN
    compiled: frozenset[Region] | None = None  # the regions to compile. None is all of them


@dataclass(frozen=True)
class Plan:
    own_code: tuple[str, ...]  # as in `Target`
    requests: tuple[Request, ...]  # their observers share the run, the first outermost
    guard: Side | None
    seconds: float
    steps: int | None
    windows: Mapping[str, Window] | None = None  # by process. With them, watching begins late
    follow: Follow | None = None
