"""An error that the user can mend ends on their own line, and says how."""

import contextlib
import sys
from types import TracebackType

from inbounds._base import frames
from inbounds._base.backports import add_note
from inbounds._base.errors import ArgumentError

CANNOT_REPEAT = "does not have a deterministic implementation"
WAY_OUT = (
    "inbounds has no repeatable version of this operator. Move that one call's tensors to the CPU, "
    "or let it drift: use `inbounds run` without --deterministic, and call "
    "torch.use_deterministic_algorithms(True, warn_only=True) in the script. If the line above is "
    "a backward pass, torch.autograd.set_detect_anomaly(True) shows the call that it belongs to."
)


def shorten(undo: contextlib.ExitStack) -> None:
    earlier = sys.excepthook

    def report(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        cannot_repeat = isinstance(error, RuntimeError) and CANNOT_REPEAT in str(error)
        if cannot_repeat and WAY_OUT not in "".join(getattr(error, "__notes__", [str(error)])):
            add_note(error, WAY_OUT)
        if cannot_repeat or isinstance(error, ArgumentError):
            _cut_after_the_last_caller(traceback)
        earlier(kind, error, traceback)

    @undo.callback
    def restore() -> None:
        if sys.excepthook is report:
            sys.excepthook = earlier

    sys.excepthook = report


def _cut_after_the_last_caller(traceback: TracebackType | None) -> None:
    last = None
    while traceback is not None:
        if frames.package_of(traceback.tb_frame) not in ("inbounds", "torch", "torchvision"):
            last = traceback
        traceback = traceback.tb_next
    if last is not None:
        last.tb_next = None
