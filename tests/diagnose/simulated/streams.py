"""Streams, events and graphs for the simulated GPU.

Every call still runs at once. A stream is only the time at which its work would have ended.
"""

import abc
import contextlib
import ctypes
import itertools
import time

import torch

_numbers = itertools.count(1)
_operators = torch.library.Library("aten", "IMPL")
library = None  # device.cpp's


class Event:
    ends = 0.0

    def record(self, stream=None):
        self.ends = (stream or current_stream()).ends

    def wait(self, stream=None):
        stream = stream or current_stream()
        stream.ends = max(stream.ends, self.ends)

    def query(self):
        return time.monotonic() >= self.ends

    def synchronize(self):
        time.sleep(max(0, self.ends - time.monotonic()))


class Stream(torch.Stream):
    ends = 0.0

    def __new__(cls, number=None):
        if number is None:
            library.use_pools()
        number = next(_numbers) if number is None else number
        return super().__new__(cls, stream_id=number, device_index=0, device_type=0)

    def record_event(self):
        event = Event()
        event.record(self)
        return event

    def wait_event(self, event):
        event.wait(self)

    def wait_stream(self, stream):
        self.wait_event(stream.record_event())

    query = Event.query
    synchronize = Event.synchronize


_current = [Stream(0)]


def current_stream(device=None):
    return _current[-1]


@contextlib.contextmanager
def stream(chosen):
    _current.append(chosen)
    library.set_pool(chosen.stream_id)
    yield
    _current.pop()
    library.set_pool(current_stream().stream_id)


def keep_busy(seconds):
    current_stream().ends = max(current_stream().ends, time.monotonic()) + seconds


class CUDAGraph:
    """It captures the raw copies that it is given by `add`."""

    is_capturing = False

    def capture_begin(self):
        self.copies = []
        CUDAGraph.is_capturing = True

    def capture_end(self):
        CUDAGraph.is_capturing = False

    def add(self, out, source):
        pointers = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (out, source))
        self.copies.append((*pointers, *map(ctypes.c_long, (out.numel(), 0, 0))))

    def replay(self):
        for arguments in self.copies:
            library.copy(*arguments)


def install(device_library):
    global library
    library = device_library
    for name in ("Event", "Stream", "CUDAGraph", "current_stream", "stream"):
        for base in getattr(getattr(torch.cuda, name), "__bases__", ()):
            if isinstance(base, abc.ABCMeta):  # which Dynamo insists on in torch 2.5
                base.register(globals()[name])
        setattr(torch.cuda, name, globals()[name])
    torch.cuda.is_current_stream_capturing = lambda: CUDAGraph.is_capturing

    def record_stream(tensor, stream):
        library.never_reuse(ctypes.c_void_p(tensor.untyped_storage().data_ptr()))

    _operators.impl("record_stream", record_stream, "CPU")
