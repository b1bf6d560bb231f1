"""Tell an `Order` of every wait that the script makes. For `observe.py` only.

A wait inside a library's C++ is missed. That makes a false suspect, which the trial then clears.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from inbounds.diagnose.detectors.freed.order import Clock, Order
from inbounds.diagnose.probe import gpu
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.context import Context
from inbounds.diagnose.probe.outlets import SCALAR_OPERATORS
from inbounds.diagnose.probe.tensors import tensors_in

_COPIES = ("aten::_to_copy", "aten::copy_")
# The size of their results depends on their arguments' values, so the host waits for those.
_SIZED_BY_VALUES = ("aten::nonzero", "aten::masked_select", "aten::_unique2", "aten::bincount")


class Stream(NamedTuple):
    device: int
    number: int  # 0 for the device's default stream

    @property
    def is_default(self) -> bool:
        return self.number == 0

    @classmethod
    def of(cls, stream: Any = None) -> "Stream":
        """One of PyTorch's, or else the current one."""
        stream = torch.cuda.current_stream() if stream is None else stream
        return cls(stream.device_index, stream.stream_id)


def follow(order: Order, context: Context) -> None:
    """`Stream.wait_stream` and its like come down to these."""
    events: weakref.WeakKeyDictionary[Any, Clock] = weakref.WeakKeyDictionary()

    def after(owner: Any, name: str, action: Callable[..., object]) -> None:
        function = getattr(owner, name)

        @functools.wraps(function)
        def followed(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            if result is not False:  # which a query answers while the work goes on
                context.aside(lambda: action(*args, **kwargs))
            return result

        setattr(owner, name, followed)

    def record(event: Any, stream: Any = None) -> None:
        events[event] = order.record(Stream.of(stream))

    def wait(event: Any, stream: Any = None) -> None:
        order.stream_waits(Stream.of(stream), events.get(event, {}))

    after(torch.cuda.Event, "record", record)
    after(torch.cuda.Event, "wait", wait)
    for name in ("synchronize", "query"):
        after(torch.cuda.Event, name, lambda event: order.host_waits(events.get(event, {})))
        after(torch.cuda.Stream, name, lambda on: order.host_waits(order.record(Stream.of(on))))
    after(torch.cuda, "synchronize", lambda *_, **__: order.host_waits_for_all())


def makes_host_wait(call: Call, result: Any) -> bool:
    """Whether this call, which has a tensor on the GPU, returns only when its stream is done."""
    if call.name in _COPIES:
        non_blocking = call.kwargs.get("non_blocking") or any(call.args[2:3])
        on_host = any(not gpu.holds(tensor) for tensor in tensors_in([call.args, result]))
        return on_host and not non_blocking
    return call.name in SCALAR_OPERATORS or call.name in _SIZED_BY_VALUES
