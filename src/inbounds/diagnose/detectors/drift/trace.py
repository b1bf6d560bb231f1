"""Leave checksums by which the parent can compare one run with another."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.module import register_module_forward_hook

from inbounds._base.imports import when_imported
from inbounds._compat import backend_flags, tensor_state, triton_launches
from inbounds._compat.module_state import except_in_exports
from inbounds.diagnose.detectors.drift import causes
from inbounds.diagnose.detectors.drift.messages import (
    Autotuned,
    CallsTraced,
    Cause,
    CudnnSearched,
    OutputsTraced,
    TracedCall,
    TraceRun,
    WeightsTraced,
)
from inbounds.diagnose.detectors.drift.sources import Sources
from inbounds.diagnose.model.events import Reached
from inbounds.diagnose.probe import effects, gpu, places
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.context import Context
from inbounds.diagnose.probe.names import Names
from inbounds.diagnose.probe.observer import Observer, Proceed
from inbounds.diagnose.probe.tensors import LARGEST_COPY, alias, can_copy, tensors_in

CALLS_IN_AN_EVENT = 1_000
WORDS_IN_ORDER = 4_096
_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}  # by an element's size


class TraceObserver(Observer[TraceRun]):
    """It steadies what may vary and is no finding: choices by the clock, and new memory."""

    def __init__(self, request: TraceRun, context: Context) -> None:
        super().__init__(request, context)
        self._sources = Sources(request, context.emit)
        self._excused = dict(request.excused)
        self._calls: list[TracedCall] = []
        self._steps: Counter[str] = Counter()  # by strand
        self._outputs: defaultdict[str, list[int]] = defaultdict(list)  # by strand
        self._cudnn_searched = False
        except_in_exports(lambda: register_module_forward_hook(self._on_forward))
        when_imported("triton", lambda _: triton_launches.untime_autotuners(self._on_autotuning))

    def around_call(self, call: Call, proceed: Proceed) -> Any:
        if self.context.call_id == self.request.describe:
            self.context.emit(Reached(Names().describe_call(call)))
            self.context.stop()

        if isinstance(generator := call.kwargs.get("generator"), torch.Generator):
            self._sources.meet_generator(generator)
        if effects.allocates_only(call.name):
            result = proceed(call)
            if effects.is_empty(call.name) and not gpu.capturing():
                _clear(result)
            return result

        if (self._steps and not self.request.in_detail) or gpu.capturing():
            return self._make_steadily(call, proceed)
        given = effects.arguments(call) if self.request.in_detail else []
        before = tuple(_checksum([tensor]) for tensor in given)
        result = self._make_steadily(call, proceed)
        effects.wait_for(call)

        # PyTorch passes its scratch space around as bytes, after the real results.
        written = effects.written(call, result)
        written[1:] = [each for each in written[1:] if each.dtype != torch.uint8]
        if written and self._excused.get(call.name) != Cause.UNWRITTEN_MEMORY:
            self._calls.append(TracedCall(self.context.call_id, _checksum(written), before))
        if len(self._calls) >= CALLS_IN_AN_EVENT:
            self._send()
        return result

    def step_ended(self, optimizer: torch.optim.Optimizer) -> None:
        weights = list(tensors_in([group["params"] for group in optimizer.param_groups]))
        if not weights or gpu.capturing():
            return
        strand = self.context.this_strand()
        self._steps[strand] += 1
        self._send()
        checksum = sum(_checksum([each]) for each in weights)  # their order does not matter
        self.context.emit(WeightsTraced(strand, self._steps[strand], checksum))
        if self._steps[strand] == self.request.last_step:
            self.context.stop()

    def run_ending(self) -> None:
        self._send()

    def _on_forward(self, module: torch.nn.Module, inputs: object, output: object) -> None:
        def trace() -> None:
            place = places.here()
            tensors = list(tensors_in(tensor_state.nested_tensors(output)))
            if tensors and len(place.modules) == 1 and not place.backward:
                self._outputs[self.context.this_strand()].append(_checksum(tensors))

        if not (gpu.capturing() or torch.jit.is_tracing()):
            self.context.aside(trace)

    def _make_steadily(self, call: Call, proceed: Proceed) -> Any:
        if not causes.is_cudnns(call.name):
            with causes.steadied(self._excused.get(call.name)):
                return proceed(call)

        searches = torch.backends.cudnn.benchmark
        if searches and gpu.in_use() and not self._cudnn_searched:
            self._cudnn_searched = True
            self.context.emit(CudnnSearched())
        backend_flags.set_cudnn_benchmark(False)
        try:
            with causes.steadied(self._excused.get(call.name, Cause.CUDNN)):
                return proceed(call)
        finally:
            backend_flags.set_cudnn_benchmark(searches)

    def _on_autotuning(self) -> None:
        self.context.emit(Autotuned(self.context.call_id.name))

    def _send(self) -> None:
        if self._calls:
            self.context.emit(CallsTraced(tuple(self._calls)))
            self._calls.clear()
        while self._outputs:
            strand, checksums = self._outputs.popitem()
            self.context.emit(OutputsTraced(strand, tuple(checksums)))


def _clear(result: Any) -> None:
    for tensor in tensors_in(result):
        if can_copy([tensor]):
            torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(
                tensor.untyped_storage()
            ).zero_()


def _checksum(tensors: Sequence[Tensor]) -> int:
    """The sum of all their bits, which any one change alters, and some of them in their order."""
    checksum = 0
    for tensor in tensors:
        if tensor.numel() == 0 or not effects.is_readable(tensor):
            continue
        if tensor.numel() * tensor.element_size() > LARGEST_COPY:
            continue
        words = alias(tensor).contiguous().view(-1).as_strided([tensor.numel()], [1])
        words = words.view(_WORDS.get(tensor.element_size(), torch.int32))

        spread = words[:: len(words) // WORDS_IN_ORDER + 1]
        if len(spread) < len(words):
            spread = torch.cat([spread, words.sum(0, keepdim=True, dtype=words.dtype)])
        copy = spread.to("cpu", copy=True)  # a storage that NumPy has seen can no longer be resized
        checksum = zlib.crc32(copy.numpy().tobytes(), checksum)
    return checksum
