"""What the two halves of the NaN detector say to each other."""

import enum
from dataclasses import dataclass

from inbounds.diagnose.model.events import Event
from inbounds.diagnose.model.findings import CallInfo, TensorInfo
from inbounds.diagnose.model.plan import CallId, ReplayRequest, Request


class Destination(enum.Enum):
    LOSS = enum.auto()
    WEIGHTS = enum.auto()
    SKIPPED_STEPS = enum.auto()  # every step, so that the gradient scaler never recovers
    LAST_LOSS = enum.auto()  # the script looked at it, and made no backward pass again
    LAST_CALLS = enum.auto()  # which matters if the script then failed
    OUTPUT = enum.auto()  # a NaN that the script read. That is only noted


@dataclass(frozen=True)
class FollowValues(Request):
    observer = f"{__package__}.observe:ValueObserver"


@dataclass(frozen=True)
class Arrived(Event):
    """A value that is not finite has come from `source` to `destination`."""

    destination: Destination
    source_id: CallId
    source: CallInfo
    was_handed_in: bool  # whether an argument of that call held it already
    mask: CallInfo | None  # where the infinities were put that the call turned into NaN
    became_nan: CallInfo | None  # where an infinity from the source turned into NaN
    end_id: CallId
    end: CallInfo
    last_arguments: tuple[int, ...]  # the spoiled tensors of the last call that was given any
    was_tested: bool  # whether that call handed the script the answer to a test, such as `isnan`


@dataclass(frozen=True)
class ExamineSource(ReplayRequest):
    observer = f"{__package__}.experiments:SourceReplay"

    after_mask: bool  # whether infinities in its arguments are meant


class Cause(enum.Enum):
    HANDED_IN = enum.auto()  # from a data set, a file, NumPy or another process
    UNINITIALISED = enum.auto()  # the same, in memory from `torch.empty`
    OVERFLOW = enum.auto()  # a wider dtype holds the result, and this one cannot
    PRECISION = enum.auto()  # a wider dtype gives a result that this one could hold
    VALUES = enum.auto()  # harmless values give a finite result
    UNKNOWN = enum.auto()


@dataclass(frozen=True)
class Operand:
    label: str
    low: float  # of its finite values
    high: float
    is_finite: bool
    at_position: float | None  # its value where the result is bad, for an elementwise call


@dataclass(frozen=True)
class Examined(Event):
    tensor: TensorInfo
    position: tuple[int, ...]  # of the first bad element
    value: str
    bad: int  # elements
    operands: tuple[Operand, ...]
    cause: Cause
    largest: float = 0.0  # magnitude of the result, in the wider dtype
    limit: float = 0.0  # the largest that the result's dtype holds


@dataclass(frozen=True)
class MendArguments(ReplayRequest):
    """Make the call that failed with finite values, and then with those that it had."""

    observer = f"{__package__}.experiments:FailureReplay"

    arguments: tuple[int, ...]  # which of its tensors
