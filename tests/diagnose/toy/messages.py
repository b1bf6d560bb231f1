from dataclasses import dataclass

from inbounds.diagnose.model.events import Event
from inbounds.diagnose.model.findings import CallInfo, TensorInfo
from inbounds.diagnose.model.plan import Request


@dataclass(frozen=True)
class WatchResults(Request):
    observer = f"{__package__}.observe:ResultObserver"


@dataclass(frozen=True)
class InfinityReturned(Event):
    tensor: TensorInfo
    call: CallInfo


@dataclass(frozen=True)
class Counted(Event):
    calls: int
    pointers: int
