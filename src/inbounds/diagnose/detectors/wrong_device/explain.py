"""Ask whether the first run failed because of a tensor on the host."""

from inbounds.diagnose.detectors.wrong_device.messages import HostTensorsCounted, MoveHostTensors
from inbounds.diagnose.driver.bisection import bisect_pointers
from inbounds.diagnose.driver.detector import (
    Clear,
    Detector,
    Evidence,
    Found,
    Inconclusive,
    Stage,
    Verdict,
)
from inbounds.diagnose.driver.runs import Runner
from inbounds.diagnose.model.events import Failure, TrialPassed
from inbounds.diagnose.model.findings import CallInfo, Finding, TensorInfo
from inbounds.diagnose.render import chapters

MOVED_ALONE = 4  # at most so many host tensors get a replay of their own


def explain(evidence: Evidence) -> Verdict:
    failure = evidence.first_run.failure
    if failure is None:
        return Clear(evidence.first_run)

    plausible = failure.may_have_host_tensor and not failure.is_device_assert
    if not failure.inside_call:
        bisected = bisect_pointers(evidence.runner, failure, None, keeping="leave on the host")
        found = (bisected.tensor, bisected.call) if bisected else None
    else:
        found = _move_host_tensors(evidence.runner, failure) if plausible else None

    if found:
        return Found(_finding(*found, failure))
    return Inconclusive() if plausible else Clear(evidence.first_run)


def _move_host_tensors(runner: Runner, failure: Failure) -> tuple[TensorInfo, CallInfo] | None:
    replay = runner.replay("move the host tensors", MoveHostTensors(failure.call_id))

    # If the control failed, one of several may belong on the host.
    counted = replay.last(HostTensorsCounted)
    if counted and counted.count > 1:
        for only in range(min(counted.count, MOVED_ALONE)):
            if replay.last(TrialPassed):
                break
            replay = runner.replay("move one host tensor", MoveHostTensors(failure.call_id, only))

    tensor = replay.culprit(failure, TensorInfo)
    return (tensor, replay.call) if tensor else None


def _finding(tensor: TensorInfo, call: CallInfo, failure: Failure) -> Finding:
    what = (
        f"The call needs it on the GPU. With it on {tensor.device} the call fails "
        f'("{failure.message}"), and with it moved the call passes.'
    )
    remedy = "Make it on the GPU, or move it with `.to(device)`, and keep what that returns."
    if any("." in name for name in tensor.names):
        remedy = (
            "Move it to the GPU. If a module holds it, `Module.to()` moves only parameters and "
            "buffers: make it an `nn.Parameter`, or use `register_buffer`."
        )
    return Finding(DETECTOR.name, tensor, call, what, remedy, chapters.DEFORM_CONV2D)


DETECTOR = Detector(
    name="wrong device",
    explain=explain,
    stage=Stage.FIRST_RUN,
    looks_for="wrong devices",
    needs_gpu=True,
)
