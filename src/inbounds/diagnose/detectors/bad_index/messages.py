"""What the two halves of the bad-index detector say to each other."""

from dataclasses import dataclass

from inbounds.diagnose.model.findings import TensorInfo
from inbounds.diagnose.model.plan import ReplayRequest


@dataclass(frozen=True)
class PutBackValues(ReplayRequest):
    """The suspect of each trial is an `Element`."""

    observer = f"{__package__}.observe:IndexReplay"

    floats: bool  # suspect floating-point tensors too
    only: int | None = None  # make the control alone, with just this argument harmless


@dataclass(frozen=True)
class Element:
    tensor: TensorInfo
    position: tuple[int, ...]
    value: str
    argument: int  # which of the call's tensors
    others_untouched: bool  # whether no other argument was made harmless

    def __str__(self) -> str:
        where = f"element {list(self.position)} of " if self.position else ""
        return f"{where}{self.tensor.label}, which is {self.value}"
