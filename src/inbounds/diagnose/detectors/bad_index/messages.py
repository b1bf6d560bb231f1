"""What the two halves of the bad-index detector say to each other."""

from dataclasses import dataclass
from typing import NamedTuple

from inbounds.diagnose.model.events import Event
from inbounds.diagnose.model.findings import CallInfo, Site, TensorInfo
from inbounds.diagnose.model.plan import ReplayRequest, Request


@dataclass(frozen=True)
class PutBackValues(ReplayRequest):
    """The suspect of each trial is an `Element`."""

    observer = f"{__package__}.observe:IndexReplay"

    floats: bool  # suspect the floating-point tensors, and not the integers
    only: int | None = None  # make the control alone, with just this argument harmless


class WholeNumbers(NamedTuple):
    """A tensor of floats, or a column of one, that holds nothing else."""

    column: int | None
    low: int
    high: int


@dataclass(frozen=True)
class Element:
    tensor: TensorInfo
    position: tuple[int, ...]
    value: str
    argument: int  # which of the call's tensors
    others_untouched: bool  # whether no other argument was made harmless
    is_float: bool = False
    whole: WholeNumbers | None = None  # those that it is one of

    def __str__(self) -> str:
        where = f"element {list(self.position)} of " if self.position else ""
        return f"{where}{self.tensor.label}, which is {self.value}"


@dataclass(frozen=True)
class FollowLostDigits(Request):
    observer = f"{__package__}.shadows:ShadowObserver"


@dataclass(frozen=True)
class IntegersWrapped(Event):
    site: Site


@dataclass(frozen=True)
class IndexChanged(Event):
    """An index is not what it would be in 64 bits, since a dtype could not hold it on its way."""

    tensor: TensorInfo
    call: CallInfo
    position: tuple[int, ...]
    value: int
    exact: int
    count: int  # of its elements that differ
    total: int
    lost_in: str  # the dtype
    lost_at: Site | None
