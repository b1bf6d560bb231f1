"""What the two halves of the out-of-bounds detector say to each other."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from inbounds.diagnose.model.events import Event
from inbounds.diagnose.model.findings import CallInfo, TensorInfo
from inbounds.diagnose.model.plan import ReplayRequest, Request, Side

Access = Literal["reads", "writes"]


@dataclass(frozen=True)
class WatchSlack(Request):
    observer = f"{__package__}.observe:SlackObserver"


@dataclass(frozen=True)
class SlackWritten(Event):
    tensor: TensorInfo
    call: CallInfo
    bytes_past_end: int


class FarIndex(NamedTuple):
    """An index so large that it jumps over the fences."""

    argument: int  # which of the call's tensors holds it
    value: int


@dataclass(frozen=True)
class CloseFences(ReplayRequest):
    """The suspect of each trial is an `Overrun`."""

    observer = f"{__package__}.observe:FenceReplay"

    far_index: FarIndex | None = None


@dataclass(frozen=True)
class Overrun:
    tensor: TensorInfo
    side: Side
    access: Access
