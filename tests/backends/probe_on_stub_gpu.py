"""Try the real Triton over the stub driver, with each of its needs taken away in turn.

Usage: probe_on_stub_gpu.py FOLDER. Each case has a process of its own, and prints one line.
"""

import contextlib
import ctypes
import os
import sys
import sysconfig
import traceback

import torch
import triton.runtime.cache
from triton.backends.nvidia.driver import CudaDriver

from inbounds.runtime import triton_health

FOLDER = sys.argv[1]
launches = []
on_launch = ctypes.CFUNCTYPE(None)(lambda: launches.append(1))
slot = ctypes.c_void_p.in_dll(ctypes.CDLL("libcuda.so.1"), "on_launch")
slot.value = ctypes.cast(on_launch, ctypes.c_void_p).value

CudaDriver.is_active = staticmethod(lambda: True)
torch.cuda.is_available, torch.cuda.device_count = lambda: True, lambda: 1
torch.cuda.current_device, torch.cuda.device = lambda: 0, contextlib.nullcontext
torch.cuda.get_device_capability = lambda device: (9, 0)
torch._C._cuda_getCurrentRawStream = lambda device: 0
triton.runtime.cache.triton_key()  # slow, and the same for every case


def case(name, capturing=False, headers=True, **variables):
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        os.environ.update({"TRITON_HOME": FOLDER, **variables})
        torch.cuda.is_current_stream_capturing = lambda: capturing
        if not headers:
            paths = sysconfig.get_paths() | {"include": FOLDER}
            sysconfig.get_paths = lambda *args, **kwargs: paths
        print(f"{name}: {triton_health.obstacle_on(0)}; {len(launches)} launches", flush=True)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


case("no compiler", PATH="")
case("wrong CC", CC="no-such-compiler")
case("failing compiler", CC="false")
case("no headers", headers=False)
case("unwritable home", TRITON_HOME=__file__)
case("healthy")
case("capturing", capturing=True)
case("cached", CC="no-such-compiler")
