"""With this folder on PYTHONPATH, the detectors take `device.cpp` for the GPU."""

import ctypes
import importlib.util

import streams
import torch

from inbounds.diagnose.probe import gpu

_library = ctypes.CDLL(importlib.util.find_spec("device").origin)
_library.current_fault.restype = ctypes.c_char_p
streams.install(_library)
gpu.present = gpu.in_use = lambda: True
gpu.keep_busy = streams.keep_busy
gpu.random_state, gpu.set_random_state = torch.get_rng_state, torch.set_rng_state
gpu.holds = lambda tensor: tensor.untyped_storage().resizable()
gpu.cannot_reach = lambda tensor: not gpu.holds(tensor)
gpu.copy_of = torch.clone
gpu.fault = lambda: _library.current_fault().decode()
gpu.use_allocator = lambda *names: _library.use_allocator(*(name.encode() for name in names))
