"""What any run may tell the parent. A detector's own events are in its folder.

A *call* is an operator, an extension's function or a Triton launch. A *gap* is the time between two
calls. A raw kernel is launched in a gap, and only the taking of its pointers is seen.
"""

import enum
from dataclasses import dataclass

from inbounds._base.backports import StrEnum
from inbounds.diagnose.model.circumstances import Environment
from inbounds.diagnose.model.findings import CallInfo, Site, TensorInfo
from inbounds.diagnose.model.plan import CallId, Region


@dataclass(frozen=True)
class Event:
    """Its fields are plain data: a tensor would make the parent import torch."""


class Limit(StrEnum):
    """What can stop a run early. But for the last two, each value is the name of an option."""

    SECONDS = "seconds"
    STEPS = "steps"
    TIMEOUT = "timeout"
    FOLLOW = "follow"
    WINDOW = "window"
    INTERRUPT = "interrupt"


class BlindSpot(enum.Enum):
    THREADS = enum.auto()
    PROCESSES = enum.auto()


class Hook(enum.Enum):
    OPERATORS = enum.auto()
    COMPOSITE_OPERATORS = enum.auto()
    TRITON_KERNELS = enum.auto()


# The course of a run.


@dataclass(frozen=True)
class Started(Event):
    has_gpu: bool


@dataclass(frozen=True)
class Described(Event):
    environment: Environment


@dataclass(frozen=True)
class NewCall(Event):
    """A process has made its first call of this name. Two runs are compared by these."""

    name: str
    number: int  # among all the calls of its process


@dataclass(frozen=True)
class RegionMet(Event):
    region: Region
    site: Site | None  # the call of `torch.compile`
    definition: Site | None


@dataclass(frozen=True)
class WeightsSpoiled(Event):
    """A follow pass has found a NaN in the weights, or in loss after loss."""

    symptom: str
    sound_at: int  # the last tick at which there was none
    step: int


@dataclass(frozen=True)
class HookMissing(Event):
    """This release of PyTorch or Triton lacks what a hook needs, so some calls go unseen."""

    hook: Hook


@dataclass(frozen=True)
class BlindSpotEntered(Event):
    spot: BlindSpot


@dataclass(frozen=True)
class LoaderWorkerStarted(Event):
    """The calls of a `DataLoader`'s worker go unseen."""


@dataclass(frozen=True)
class Failure(Event):
    """Where a run failed: inside a call, or in the gap after it."""

    message: str
    call_id: CallId
    inside_call: bool
    call: CallInfo | None = None
    may_have_host_tensor: bool = True
    may_have_integers: bool = True
    exception: str | None = None  # the class of an ordinary one, which left CUDA usable

    @property
    def is_device_assert(self) -> bool:
        return "device-side assert" in self.message

    @property
    def is_misalignment(self) -> bool:
        return "misaligned" in self.message


@dataclass(frozen=True)
class Raised(Event):
    """A call has raised an ordinary exception, which the script may catch."""

    failure: Failure


@dataclass(frozen=True)
class Traceback(Event):
    """The exception that ended a process, with the user's lines, innermost first."""

    stack: tuple[Site, ...]
    message: str = ""
    rank: int | None = None


@dataclass(frozen=True)
class Logged(Event):
    """An exception was caught and formatted. The process may go on, or give up and exit with 0."""

    traceback: Traceback
    failure: Failure | None  # the call that raised it
    by_user: bool  # whether the user's own code caught it, and not a library
    progress: int  # as in `Process`, at that time
    steps: int


@dataclass(frozen=True)
class Survived(Event):
    """The script showed this error, and went on. The parent adds this."""

    message: str
    stack: tuple[Site, ...]


@dataclass(frozen=True)
class Died(Event):
    """A signal has ended a process. The parent adds this, from what the process left."""

    signal: str
    stack: tuple[Site, ...]
    rank: int | None


@dataclass(frozen=True)
class DiedAtExit(Event):
    """A signal came as a watched script's Python shut down, which may be our hooks' doing."""


@dataclass(frozen=True)
class Ended(Event):
    """The last event of a process that was not killed."""

    limit: Limit | None
    used_gpu: bool
    seed: int


# The experiments of a replay.


@dataclass(frozen=True)
class OnCourse(Event):
    """The call that the replay was to go back to has come up again."""


@dataclass(frozen=True)
class Reached(Event):
    """The replay has come to the call or the gap that failed."""

    call: CallInfo


@dataclass(frozen=True)
class TrialStarted(Event):
    suspect: object  # whatever the detector has put back, or None in a control


@dataclass(frozen=True)
class TrialPassed(Event):
    pass


@dataclass(frozen=True)
class TrialFailed(Event):
    faulted: bool
    exception: str | None


@dataclass(frozen=True)
class PointerSuspected(Event):
    tensor: TensorInfo


@dataclass(frozen=True)
class GapPassed(Event):
    pass
