"""What the two halves of the unwritten-memory detector say to each other."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

from inbounds.diagnose.model.events import Event
from inbounds.diagnose.model.findings import CallInfo, Site, TensorInfo
from inbounds.diagnose.model.plan import CallId, Request

HUGE = 0x5A5A5A5A  # the poison of 32-bit and 64-bit integers


class Origin(NamedTuple):
    """Who allocates some memory. It is the same in every run."""

    call: str
    line: Site | None  # the user's
    library: Site | None
    entry: str | None  # the library's function that the user's line called
    dtype: str = ""


# Stands for any allocation by NumPy or in a loader's worker, of which only a tensor arrives.
ELSEWHERE = Origin("NumPy or a loader's worker", None, None, None)


@dataclass(frozen=True)
class FollowFreshMemory(Request):
    """Changes nothing, and only tells whether the runs below are needed."""

    observer = f"{__package__}.observe:FreshObserver"


@dataclass(frozen=True)
class FreshMemoryUsed(Event):
    pass


@dataclass(frozen=True)
class AllocatedElsewhere(FreshMemoryUsed):
    origin: Origin


class Filling(enum.Enum):
    POISON = "poison"  # NaN, or else a huge integer
    ZEROS = "zeros"
    ONES = "ones"


@dataclass(frozen=True)
class FillFreshMemory(Request):
    observer = f"{__package__}.observe:FillObserver"

    filling: Filling
    only: Origin | None = None  # fill this origin's memory so, and the rest as below
    rest: Filling = Filling.ZEROS
    elsewhere: bool = False  # whether arrays and a loader's batches may hold some


class Use(enum.IntEnum):
    """How poison was met. A finding shows the lowest."""

    KEPT = 1  # a kernel was handed it, and left all of it poisoned
    READ = 2  # one of PyTorch's operators read it
    LEFT = 3  # a kernel was handed it or returned it, and some of it is poisoned
    EXPORTED = 4  # it left PyTorch as a list, an array or a file, of which any part may be used
    GIVEN = 5  # a kernel was about to get it as integers, and may not have returned
    COPIED = 6  # to another device, dtype or layout


@dataclass(frozen=True)
class PoisonMet(Event):
    origin: Origin
    use: Use
    tensor: TensorInfo
    call: CallInfo
    count: int
    total: int
    position: tuple[int, ...]  # of the first poisoned element


@dataclass(frozen=True)
class Exported(Event):
    """Poison has left PyTorch. A half-filled buffer may be saved, so that alone is no effect."""

    moment: tuple[CallId, int]


@dataclass(frozen=True)
class Taken(Event):
    """The script has got some values out of PyTorch."""

    moment: tuple[CallId, int]  # the latest call, and how many were taken since
    what: str
    site: Site | None
    not_finite: int
    checksum: float  # of the finite ones
