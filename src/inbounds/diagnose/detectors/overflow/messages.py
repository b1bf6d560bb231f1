"""What the two halves of the overflow detector say to each other."""

from dataclasses import dataclass

from inbounds.diagnose.model.events import Event
from inbounds.diagnose.model.findings import TensorInfo
from inbounds.diagnose.model.plan import ReplayRequest, Request

LIMIT = 2**31  # the first offset that a signed 32-bit integer cannot hold


@dataclass(frozen=True)
class WatchSizes(Request):
    observer = f"{__package__}.observe:SizeObserver"


@dataclass(frozen=True)
class LargeTensorSeen(Event):
    pass


@dataclass(frozen=True)
class CatchWrappedOffsets(ReplayRequest):
    """Needs guard pages. The suspect of each trial is a `TooLarge`."""

    observer = f"{__package__}.observe:WrapReplay"


@dataclass(frozen=True)
class CallInPieces(ReplayRequest):
    """The suspect of the trial is a `TooLarge`."""

    observer = f"{__package__}.observe:PiecesReplay"


@dataclass(frozen=True)
class WidenIndices(ReplayRequest):
    """The suspect of each trial is a `NarrowIndex`."""

    observer = f"{__package__}.observe:WideningReplay"


@dataclass(frozen=True)
class TooLarge:
    tensor: TensorInfo
    span: int  # from its first element to its last, in `unit`
    unit: str  # "elements", or "bytes" if only those are too many
    rows: int | None = None  # how far along its first dimension 32 bits reach


@dataclass(frozen=True)
class NarrowIndex:
    tensor: TensorInfo
    position: tuple[int, ...]  # of its largest value
    value: int
