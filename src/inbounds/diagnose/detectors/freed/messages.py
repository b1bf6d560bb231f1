"""What the two halves of the freed-memory detector say to each other."""

import enum
from dataclasses import dataclass

from inbounds.diagnose.model.events import Event
from inbounds.diagnose.model.findings import CallInfo, Site, TensorInfo
from inbounds.diagnose.model.plan import CallId, Request

# Streams.


@dataclass(frozen=True)
class WatchStreams(Request):
    observer = f"{__package__}.observe:StreamObserver"


class Hazard(enum.Enum):
    """What the later of two calls does, on a stream that has not waited for the earlier."""

    REUSES = enum.auto()  # the memory of a tensor that has been freed in between
    READS = enum.auto()  # what the earlier one writes
    OVERWRITES = enum.auto()  # what the earlier one reads or writes


@dataclass(frozen=True)
class Unordered(Event):
    """Two calls on different streams use the same memory, and no wait was seen between them."""

    hazard: Hazard
    earlier: CallId
    later: CallId
    argument: int  # which of `accesses.of` it is: in the earlier call if freed, else in the later
    seconds: float  # between the two
    earlier_stream: str
    later_stream: str
    earlier_at: Site | None
    freed_at: Site | None
    made_at: Site | None  # if it was made on a side stream


@dataclass(frozen=True)
class HoldUpStreams(Request):
    """Hold up the stream before the earlier call of each."""

    observer = f"{__package__}.delays:DelayObserver"
    asynchronous = True

    suspects: tuple[Unordered, ...]
    mended: bool = False  # the control: record the stream, or wait for it, as the script should


@dataclass(frozen=True)
class Described(Event):
    """Only a control sends this, since looking for a tensor's names can keep it alive."""

    tensor: TensorInfo
    call: CallInfo


@dataclass(frozen=True)
class Overtaken(Event):
    """The later call has finished, and the earlier is still waiting its turn."""

    suspect: Unordered
    at: Site | None


# CUDA graphs.


@dataclass(frozen=True)
class WatchGraphs(Request):
    observer = f"{__package__}.captures:GraphObserver"


@dataclass(frozen=True)
class StaleReplay(Event):
    """A graph is about to be replayed, and a tensor that it captured has been freed."""

    replay: CallId
    number: int  # among the tensors that this process's graphs have captured
    freed_at: Site | None


@dataclass(frozen=True)
class OverwriteFreed(Request):
    """Keep that tensor, and replay the graph with it as it was and with it overwritten."""

    observer = f"{__package__}.captures:GraphReplay"

    stale: StaleReplay


@dataclass(frozen=True)
class StaleReplayReached(Event):
    tensor: TensorInfo
    captured_by: CallInfo
    replay: CallInfo


@dataclass(frozen=True)
class GraphTried(Event):
    writes: bool  # to the freed memory
    reads: bool  # so that its results change with it
