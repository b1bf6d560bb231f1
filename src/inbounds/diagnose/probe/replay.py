"""Run the script again up to the call that failed, and experiment on that call.

A CUDA fault ends the process, so one replay can afford one failure. It starts with a control, in
which every suspect has been made harmless, and then puts one suspect back at a time. The trial that
it does not pass names the offender.
"""

import abc
from collections.abc import Callable
from typing import Any, TypeVar

from inbounds.diagnose.model.events import Reached, TrialFailed, TrialPassed, TrialStarted
from inbounds.diagnose.model.findings import TensorInfo
from inbounds.diagnose.model.plan import ReplayRequest
from inbounds.diagnose.probe import gpu
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.names import Names
from inbounds.diagnose.probe.observer import Observer, Proceed
from inbounds.diagnose.probe.tensors import Snapshot, can_copy

R = TypeVar("R", bound=ReplayRequest)


class CallReplay(Observer[R], abc.ABC):
    # Both are set when the call is reached.
    names: Names
    arguments: tuple[TensorInfo, ...]  # describes `call.tensors()`

    @abc.abstractmethod
    def experiment(self, call: Call) -> None:
        """Make the trials. The run ends afterwards."""

    def around_call(self, call: Call, proceed: Proceed) -> Any:
        if self.context.call_id != self.request.call_id:
            return proceed(call)

        self.reach(call)
        self.experiment(call)
        self.context.stop()

    def reach(self, call: Call) -> None:
        self.names = Names()
        described = self.names.describe_call(call)
        self.arguments = described.arguments
        self.context.emit(Reached(described))

    def trial(
        self, call: Call, suspect: object = None, invoke: Callable[[], Any] | None = None
    ) -> Any:
        """Make the call, by `invoke` if given, and undo what it wrote. No `suspect`: a control."""
        snapshot = Snapshot([tensor for _, tensor in call.tensors() if can_copy([tensor])])
        self.context.emit(TrialStarted(suspect))
        try:
            result = invoke() if invoke else call.invoke()
        except Exception as error:
            self.context.emit(TrialFailed(bool(gpu.fault()), exception=type(error).__name__))
            self.context.stop()
        if gpu.fault():
            self.context.emit(TrialFailed(faulted=True, exception=None))
            self.context.stop()

        self.context.emit(TrialPassed())
        snapshot.restore()
        return result
