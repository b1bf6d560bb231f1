"""Run the script again up to the call that failed, and experiment on that call.

A CUDA fault ends the process, so one replay can afford one failure. It starts with a control, in
which every suspect has been made harmless, and then puts one suspect back at a time. The trial that
it does not survive names the offender.
"""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from inbounds.diagnose import gpu
from inbounds.diagnose.probe.calls import Call, Snapshot, fits
from inbounds.diagnose.probe.names import Names
from inbounds.diagnose.probe.watcher import Watcher


class Replay(Watcher):
    def examine(self, call: Call) -> None:
        """Run the trials. `self.arguments` describes `call.tensors()`."""

    def run(self, call: Call) -> Any:
        if list(self.key) != self.plan["target"]:
            return super().run(call)
        self.names = Names()
        described = self.names.describe_call(call)
        self.arguments = described.arguments
        self.journal.emit("reached", call=described)
        self.examine(call)
        self.finish()

    def trial(
        self, call: Call, replaced: Mapping[int, Tensor] | None = None, **facts: Any
    ) -> Any:  # fmt: skip
        """Make the call, and undo what it wrote. A trial with no `facts` is a control."""
        snapshot = Snapshot([tensor for _, tensor in call.tensors() if fits([tensor])])
        self.journal.emit("trial", **facts)
        try:
            result = self.attempt(call, replaced)
        except Exception as error:
            self.journal.emit("failed", fault=gpu.fault(), exception=type(error).__name__)
            self.finish()
        if fault := gpu.fault():
            self.journal.emit("failed", fault=fault, exception=None)
            self.finish()
        self.journal.emit("survived")
        snapshot.restore()
        return result

    def attempt(self, call: Call, replaced: Mapping[int, Tensor] | None) -> Any:
        return call.invoke(replaced)
