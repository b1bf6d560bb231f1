"""What the two halves of the drift detector say to each other."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

from inbounds.diagnose.model.events import Event
from inbounds.diagnose.model.findings import CallInfo, Site, TensorInfo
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
    position: tuple[int, ...]  # of the first element that differs
    call: CallInfo
    cause: Cause
    differing: int  # elements
    largest_difference: float
    repeats: int  # that it took to see it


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
    seeds_torch: bool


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


# Whole runs, compared with each other.


class SourceKind(enum.IntEnum):
    """What can make two runs differ with no call at fault, in the order of suspicion."""

    FRESH_SEED = enum.auto()  # a generator is seeded by the operating system
    GIVEN_SEED = enum.auto()  # which matters if it is another in each run
    SET_ORDER = enum.auto()
    HASH_SEED = enum.auto()
    NO_SEED = enum.auto()  # the global generator of `random` or `numpy.random`
    LATE_SEED = enum.auto()  # PyTorch's is drawn from before the script seeds it


class Source(NamedTuple):
    kind: SourceKind
    name: str = ""  # of the function or the module
    site: Site | None = None  # the user's line. HASH_SEED and NO_SEED belong to no line
    library: Site | None = None


@dataclass(frozen=True)
class SourceMet(Event):
    source: Source
    seed: str = ""


@dataclass(frozen=True)
class SourceUsed(Event):
    """A line at which a source that has none of its own takes effect."""

    source: Source
    site: Site


@dataclass(frozen=True)
class TraceRun(Request):
    """Take checksums of each step's weights, of models' outputs, and of the first step's calls."""

    observer = f"{__package__}.trace:TraceObserver"
    needs_entropy = True

    held: frozenset[Source] = frozenset()  # seeds to be replaced by fixed ones
    turned: frozenset[Source] = frozenset()  # the other kinds, to be made to go another way
    hash_seed: str | None = None  # the one that the parent has given this run
    excused: tuple[tuple[str, Cause], ...] = ()  # by the name of the call
    in_detail: bool = False  # of every call and its arguments
    last_step: int | None = None
    describe: CallId | None = None  # end the run at this call, with a `Reached`


class TracedCall(NamedTuple):
    call_id: CallId
    results: int
    arguments: tuple[int, ...]  # one for each tensor


@dataclass(frozen=True)
class CallsTraced(Event):
    calls: tuple[TracedCall, ...]


@dataclass(frozen=True)
class OutputsTraced(Event):
    """What outermost modules have returned. An evaluation shows in no weight."""

    strand: str
    checksums: tuple[int, ...]


@dataclass(frozen=True)
class WeightsTraced(Event):
    strand: str
    step: int
    checksum: int


@dataclass(frozen=True)
class CudnnSearched(Event):
    """The script has `cudnn.benchmark` on, and a call would have used it."""


@dataclass(frozen=True)
class Autotuned(Event):
    """Triton would have chosen this kernel's settings by timing them."""

    kernel: str
