"""Triton's real compiler and launcher on CPU tensors, over `stub_driver.c`, which must be built."""

import ctypes
import functools
import re
from typing import NamedTuple

import torch
import triton
from triton.backends.nvidia.driver import CudaDriver
from triton.compiler import CompiledKernel

import inbounds._compat.cuda
import inbounds._compat.triton


class Config(ctypes.Structure):
    """The start of a CUlaunchConfig."""

    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_size_t),
    )


class Launched(NamedTuple):
    kernel: str  # its hash
    grid: tuple
    block: tuple
    shared_bytes: int
    arguments: list  # an address is (the number of a storage, an offset)


OnLaunch = ctypes.CFUNCTYPE(
    None, ctypes.POINTER(Config), ctypes.c_size_t, ctypes.POINTER(ctypes.c_void_p)
)


class StubGPU:
    """Making one takes over Triton for the rest of the process."""

    def __init__(self, capability):
        self.kernels, self.stream = {}, 1
        self.start([])

        driver = CudaDriver()
        driver.get_current_device = lambda: 0
        driver.get_current_stream = lambda device: self.stream
        driver.get_device_capability = lambda device: divmod(capability, 10)
        triton.runtime.driver.set_active(driver)
        inbounds._compat.triton.RUNS_ON_THE_CPU = True
        inbounds._compat.cuda.current_device = lambda: 0

        self._callback = OnLaunch(self._on_launch)
        slot = ctypes.c_void_p.in_dll(ctypes.CDLL("libcuda.so.1"), "on_launch")
        slot.value = ctypes.cast(self._callback, ctypes.c_void_p).value

        load, data_ptr = CompiledKernel._init_handles, torch.Tensor.data_ptr

        def noting_kernel(kernel):
            load(kernel)
            self.kernels[kernel.function] = kernel

        @functools.wraps(data_ptr)
        def noting_storage(tensor):  # which stays alive, so that no address is used twice
            address = data_ptr(tensor)
            self._storages.append(tensor.untyped_storage())
            return address

        CompiledKernel._init_handles, torch.Tensor.data_ptr = noting_kernel, noting_storage

    def start(self, inputs):
        """Begin a new list of launches. The inputs' storages get the first numbers."""
        self.launches, self.streams = [], set()
        self._storages = [tensor.untyped_storage() for tensor in inputs]
        self._numbers = {storage.data_ptr(): n for n, storage in enumerate(self._storages)}

    def place_of(self, address):
        for storage in self._storages:
            if 0 <= (offset := address - storage.data_ptr()) < storage.nbytes():
                return self._numbers.setdefault(storage.data_ptr(), len(self._numbers)), offset
        return address

    def _on_launch(self, config, function, parameters):
        kernel, config = self.kernels[function], config.contents
        signature = re.search(r"\.entry [^)]*", kernel.asm["ptx"])[0]
        widths = re.findall(r"\.param \.\w(\d+) ", signature)
        values = [ctypes.string_at(parameters[i], int(bits) // 8) for i, bits in enumerate(widths)]
        arguments = [self.place_of(int.from_bytes(value, "little")) for value in values]
        self.streams.add(config.stream)
        self.launches.append(
            Launched(kernel.hash, (*config.grid,), (*config.block,), config.shared_bytes, arguments)
        )
