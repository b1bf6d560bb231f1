"""The child's half of a detector."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from torch import Tensor

from inbounds.diagnose.model.plan import Request
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.context import Context

Proceed = Callable[[Call], Any]
R = TypeVar("R", bound=Request)


class Observer(Generic[R]):
    """Override what you need, and tell the parent with `self.context.emit`.

    Several observers may share a run. None of them sees the calls that another makes on its own.
    """

    def __init__(self, request: R, context: Context) -> None:
        self.request = request
        self.context = context

    def around_call(self, call: Call, proceed: Proceed) -> Any:
        """Return `proceed(call)`, which lets the next observer see the call and then makes it.

        To make the call once more, as an experiment, use `call.invoke()`.
        """
        return proceed(call)

    def view_made(self, call: Call, result: Any) -> None:
        """One of PyTorch's operators has returned a view. That launches nothing, so is no call."""

    def collective_made(self, call: Call, result: Any) -> None:
        """A collective has been started. Its tensors must be neither read nor waited for."""

    def gap_opened(self) -> None:
        """A call has returned."""

    def gap_closed(self) -> None:
        """The next call is about to start, or the script has ended, and CUDA has no fault."""

    def pointer_taken(self, tensor: Tensor) -> Tensor:
        """Return the tensor whose address the script is to get."""
        return tensor

    def step_ended(self, optimizer: Any) -> None:
        """An optimizer has made a step, which `context.steps` already counts."""

    def run_ending(self) -> None:
        """The last chance to emit an event. A run that is killed does not give it."""
