"""Wrong device: a tensor in host memory that a CUDA kernel was given.

A host tensor among CUDA ones proves nothing, since many calls read sizes or scalars on the host. So
it is blamed only if the call fails with it there and passes with it moved.
"""

from inbounds.diagnose import gpu
from inbounds.diagnose.detectors import raw
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.replay import Replay
from inbounds.diagnose.report import WRONG_DEVICE, CallInfo, Finding, TensorInfo
from inbounds.diagnose.runs import Failure, Runner

CHAPTER = "chapter 1, DeformConv2d (chapters/01_deform_conv2d.ipynb)"
MOVED_ALONE = 4


class Moves(Replay):
    def examine(self, call: Call) -> None:
        tensors = [tensor for _, tensor in call.tensors()]
        hosts = [i for i, tensor in enumerate(tensors) if gpu.cannot_reach(tensor)]
        self.journal.emit("hosts", count=len(hosts))
        if self.plan["only"] is not None:
            hosts = hosts[self.plan["only"] :][:1]
        moved = {id(tensors[i]): gpu.copy_of(tensors[i]) for i in hosts}
        if hosts:
            self.trial(call, moved)
        for i in hosts:
            others = {key: copy for key, copy in moved.items() if key != id(tensors[i])}
            self.trial(call, others, tensor=self.arguments[i])


def explain(runner: Runner, failure: Failure) -> Finding | None:
    if not failure.inside:
        found = raw.narrow(runner, failure, None)
        return _finding(*found, failure) if found else None
    if not failure.host or failure.asserted:
        return None
    run = runner.replay("move the host tensors", Moves, failure, only=None)
    count = run.last("hosts").get("count", 0)
    # If the control failed, one of them may belong on the host.
    for only in range(min(count, MOVED_ALONE) if count > 1 else 0):
        if "survived" not in run.events:
            run = runner.replay("move one host tensor", Moves, failure, only=only)
    culprit = run.culprit(failure)
    return _finding(culprit["tensor"], run.last("reached")["call"], failure) if culprit else None


def _finding(tensor: TensorInfo, call: CallInfo, failure: Failure) -> Finding:
    what = (
        f'The call needs it on the GPU. With it on {tensor.device} the call fails ("'
        f'{failure.message}"), and with it moved the call passes.'
    )
    remedy = "Make it on the GPU, or move it with `.to(device)`, and keep what that returns."
    if any("." in name for name in tensor.names):
        remedy = (
            "Move it to the GPU. If a module holds it, `Module.to()` moves only parameters and "
            "buffers: make it an `nn.Parameter`, or use `register_buffer`."
        )
    return Finding(WRONG_DEVICE, tensor, call, what, remedy, CHAPTER)
