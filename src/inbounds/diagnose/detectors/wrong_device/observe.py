"""Move a call's host tensors to the GPU, and then leave each behind in turn."""

import functools

from inbounds.diagnose.detectors.wrong_device.messages import HostTensorsCounted, MoveHostTensors
from inbounds.diagnose.probe import gpu
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.replay import CallReplay


class DeviceReplay(CallReplay[MoveHostTensors]):
    def experiment(self, call: Call) -> None:
        tensors = [tensor for _, tensor in call.tensors()]
        on_host = [i for i, tensor in enumerate(tensors) if gpu.cannot_reach(tensor)]
        self.context.emit(HostTensorsCounted(len(on_host)))
        if self.request.only is not None:
            on_host = on_host[self.request.only :][:1]
        if not on_host:
            return

        moved = {id(tensors[i]): gpu.copy_of(tensors[i]) for i in on_host}
        self.trial(call, invoke=functools.partial(call.invoke, moved))
        for i in on_host:
            others = {key: copy for key, copy in moved.items() if key != id(tensors[i])}
            self.trial(call, self.arguments[i], invoke=functools.partial(call.invoke, others))
