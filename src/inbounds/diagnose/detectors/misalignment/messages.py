"""What the two halves of the misalignment detector say to each other."""

from dataclasses import dataclass

from inbounds.diagnose.model.events import Event
from inbounds.diagnose.model.findings import Site, TensorInfo
from inbounds.diagnose.model.plan import IsolatePointers, ReplayRequest

WIDE_LOAD = 16  # bytes


@dataclass(frozen=True)
class AlignArguments(ReplayRequest):
    """The suspect of each trial is a `Misplaced`."""

    observer = f"{__package__}.observe:AlignmentReplay"

    rows: bool  # align each row, and not just the start


@dataclass(frozen=True)
class AlignPointers(IsolatePointers):
    observer = f"{__package__}.observe:PointerAlignment"


@dataclass(frozen=True)
class Misplaced(Event):
    tensor: TensorInfo
    boundary: int  # the smallest that its start misses, in bytes, or else `WIDE_LOAD`
    offset: int  # by how many bytes
    row_step: int | None  # the bytes from one row to the next, if that misses it too
    related: tuple[tuple[str, Site], ...]
