"""What the two halves of the drift detector say to each other."""

import enum
from dataclasses import dataclass

from inbounds.diagnose.model.events import Event
from inbounds.diagnose.model.findings import CallInfo, TensorInfo
from inbounds.diagnose.model.plan import CallId, Request


class Cause(enum.Enum):
    """Why the repeats of a call differ."""

    UNKNOWN = enum.auto()
    DEFAULT_ALGORITHM = enum.auto()  # PyTorch's deterministic mode cures it
    # These three are noted, and are no finding.
    DEFAULT_ALGORITHM_UNSEEDED = enum.auto()  # the same, in a script whose runs differ anyway
    CUDNN = enum.auto()
    UNWRITTEN_MEMORY = enum.auto()


@dataclass(frozen=True)
class RepeatCalls(Request):
    observer = f"{__package__}.observe:RepeatObserver"


@dataclass(frozen=True)
class Drifted(Event):
    tensor: TensorInfo
    call: CallInfo
    cause: Cause
    differing: int  # elements
    largest_difference: float


@dataclass(frozen=True)
class DriftExcused(Event):
    call: CallInfo
    cause: Cause


@dataclass(frozen=True)
class DrewUnseeded(Event):
    """The first call that drew from a generator of PyTorch's which the script had not seeded."""

    call: CallInfo


@dataclass(frozen=True)
class RepeatsEnded(Event):
    repeated: int
    not_repeated: int  # calls that were due, but raised or could not be undone
    unseeded_modules: tuple[str, ...]


@dataclass(frozen=True)
class DigestRawLaunches(Request):
    observer = f"{__package__}.observe:DigestObserver"


@dataclass(frozen=True)
class RawLaunchWrote(Event):
    """A tensor whose pointer was out has changed in a gap."""

    tensor: TensorInfo
    call: CallInfo
    after_call: CallId
    number: int  # which of `before` is this tensor's
    before: tuple[str, ...]  # the digest of each tensor whose pointer was out
    after: str
