"""The trial scripts' native code: prebuilt if it is on sys.path, otherwise built into a cache."""

import ctypes
import functools
import hashlib
import importlib
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import torch

HERE = Path(__file__).resolve().parent


def build_folder(source):
    key = hashlib.sha256(source.read_bytes() + f"{torch.__version__} {sys.version}".encode())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "inbounds-trial" / key.hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@functools.cache
def extension():
    """The pybind module of kernels.cu. Loading it also registers torch.ops.trial."""
    if importlib.util.find_spec("trial_kernels"):
        return importlib.import_module("trial_kernels")
    from torch.utils.cpp_extension import load

    source = HERE / "kernels.cu"
    return load("trial_kernels", [str(source)], build_directory=str(build_folder(source)))


@functools.cache
def library():
    """The ctypes library of raw.cu. Its functions return a CUDA error code."""
    candidates = (Path(folder, "libtrial_raw.so").resolve() for folder in sys.path)
    path = next((path for path in candidates if path.is_file()), None)
    if path is None:
        source = HERE / "raw.cu"
        path = build_folder(source) / "libtrial_raw.so"
        if not path.is_file():
            partial = path.with_suffix(f".{os.getpid()}.so")
            flags = ["-O3", "-arch=native", "-shared", "-Xcompiler", "-fPIC"]
            subprocess.run(["nvcc", *flags, str(source), "-o", str(partial)], check=True)
            partial.replace(path)
    lib = ctypes.CDLL(str(path))
    lib.scale_columns.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_int] * 2
    lib.slope_grad.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_int] * 2
    return lib
