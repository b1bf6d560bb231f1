"""What the two halves of the wrong-device detector say to each other."""

from dataclasses import dataclass

from inbounds.diagnose.model.events import Event
from inbounds.diagnose.model.plan import ReplayRequest


@dataclass(frozen=True)
class MoveHostTensors(ReplayRequest):
    """The suspect of each trial is the `TensorInfo` of the tensor that is left on the host."""

    observer = f"{__package__}.observe:DeviceReplay"

    only: int | None = None  # move this one of the call's host tensors, and no other


@dataclass(frozen=True)
class HostTensorsCounted(Event):
    count: int
