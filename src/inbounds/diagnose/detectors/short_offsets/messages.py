"""What the two halves of the 16-bit overflow detector say to each other."""

from dataclasses import dataclass

from inbounds.diagnose.model.events import Event
from inbounds.diagnose.model.findings import CallInfo, TensorInfo
from inbounds.diagnose.model.plan import ReplayRequest, Request

LAST_SHORT_OFFSET = 2**15 - 1


@dataclass(frozen=True)
class WatchSampling(Request):
    observer = f"{__package__}.observe:SamplingObserver"


@dataclass(frozen=True)
class SampledOutside(Event):
    """Some of a call's positions are read from the memory before its image."""

    tensor: TensorInfo
    call: CallInfo
    span: int  # of one channel, in elements
    count: int  # of those positions
    total: int


@dataclass(frozen=True)
class WidenHalves(ReplayRequest):
    """The suspect of the one trial is a `LongHalf`."""

    observer = f"{__package__}.observe:WideningReplay"


@dataclass(frozen=True)
class LongHalf:
    """A call's first half-precision CPU tensor that a 16-bit offset cannot span."""

    tensor: TensorInfo
    span: int  # in elements
    is_the_only_one: bool
