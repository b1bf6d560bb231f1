"""What the two halves of the overflow detector say to each other."""

from dataclasses import dataclass

from inbounds.diagnose.model.events import Event
from inbounds.diagnose.model.findings import CallInfo, TensorInfo
from inbounds.diagnose.model.plan import IsolatePointers, ReplayRequest, Request

LIMIT = 2**31  # the first offset that a signed 32-bit integer cannot hold


@dataclass(frozen=True)
class WatchSizes(Request):
    observer = f"{__package__}.observe:SizeObserver"


@dataclass(frozen=True)
class LargeTensorSeen(Event):
    pass


@dataclass(frozen=True)
class LargeLaunchSeen(Event):
    """A Triton kernel is given a part of a storage with more elements than 32 bits can count."""


@dataclass(frozen=True)
class CheckArithmetic(Request):
    """Turn on Triton's own check for overflow, in those launches."""

    observer = f"{__package__}.triton_checks:CheckingObserver"


@dataclass(frozen=True)
class CheckStarted(Event):
    large: "TooLarge"
    call: CallInfo


@dataclass(frozen=True)
class CatchWrappedPointers(IsolatePointers):
    observer = f"{__package__}.observe:WrappedPointers"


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

    observer = f"{__package__}.triton_checks:WideningReplay"

    checked: bool = False  # as by `CheckArithmetic`


@dataclass(frozen=True)
class TooLarge(Event):
    tensor: TensorInfo
    span: int  # from its first element to its last, in `unit`
    unit: str  # "elements", or "bytes" if only those are too many
    rows: int | None = None  # how far along its first dimension 32 bits reach
    subject: str = "It"  # what has that span


@dataclass(frozen=True)
class NarrowIndex:
    tensor: TensorInfo
    position: tuple[int, ...]  # of its largest value
    value: int
