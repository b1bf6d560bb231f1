"""What the two halves of `--repro` say to each other."""

from dataclasses import dataclass

from inbounds.diagnose.model.events import Event
from inbounds.diagnose.model.plan import ReplayRequest

TENSORS = "tensors.pt"


@dataclass(frozen=True)
class SaveCall(ReplayRequest):
    """Save that call, and then make it, so that the parent sees how it fails."""

    observer = f"{__package__}.observe:SavingReplay"


@dataclass(frozen=True)
class TensorsSaved(Event):
    data: bytes  # as `torch.save` wrote them
    lines: tuple[str, ...]  # which give each tensor its variable
    written: tuple[str, ...]  # the variables that the call may change
    left_out: tuple[str, ...]  # the variables that were too large, and hold zeros
    uses_gpu: bool


@dataclass(frozen=True)
class CallSpelled(Event):
    """An autotuner makes several launches. The last one that was spelled is the one that counts."""

    imports: tuple[str, ...]
    definitions: tuple[str, ...]  # settings, and whatever provides the function
    expression: str
    files: tuple[tuple[str, bytes], ...]  # compiled libraries that it needs, by name


@dataclass(frozen=True)
class CannotSpell(Event):
    reason: str


@dataclass(frozen=True)
class CallFailed(Event):
    message: str  # CUDA's words for a fault, or the first line of an exception
