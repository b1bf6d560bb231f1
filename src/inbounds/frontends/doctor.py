"""`inbounds doctor`."""

import argparse
import os
import platform
from importlib import metadata
from typing import NamedTuple

from inbounds import __version__
from inbounds._base.backend_variable import VARIABLE, chosen_by_environment

NAME = "doctor"
PURPOSE = "show the versions, the GPUs and the compiler, and which backend each operator will take"
EPILOG = "Exits with 1 if there is a GPU on which the kernels cannot run, and otherwise with 0."


class Examined(NamedTuple):
    name: str
    backend: str  # what a call with `backend="auto"` gets on this device
    reason: str
    is_healthy: bool = True


def add_options(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def execute(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    import torch  # which loads the operators

    from inbounds._compat import probe
    from inbounds.runtime import triton_health
    from inbounds.runtime.operator import OPERATORS

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    gpus = {f"GPU {gpu}": _examine(gpu) for gpu in range(count)}
    header = triton_health.python_header()
    built_for = f"CUDA {torch.version.cuda}" if torch.version.cuda else "no CUDA"
    _print_table(
        ("inbounds", __version__),
        ("Python", f"{platform.python_version()} on {platform.system()}"),
        ("torch", f"{torch.__version__}, built with {built_for}"),
        ("Triton", _version("triton")),
        ("torchvision", _version("torchvision")),
        ("C compiler", triton_health.c_compiler() or "none found"),
        ("Python.h", str(header) if header.exists() else f"missing from {header.parent}"),
        (VARIABLE, os.environ.get(VARIABLE) or "not set"),
        *([(key, gpu.name) for key, gpu in gpus.items()] or [("GPU", "none that torch can use")]),
    )

    devices = gpus | {"CPU": Examined("CPU", "plain PyTorch", "the kernels are for CUDA tensors.")}
    backends = [device.backend for device in devices.values()]
    print()
    _print_table(("Operator", *devices), *[(name, *backends) for name in OPERATORS])
    print()
    for key, device in devices.items():
        print(f"{key}: {device.backend}, because {device.reason}")
    if gpus and (gone := [name for name, found in probe.found.items() if not found]):
        print(f"\nWe do without these private names, which may cost speed: {', '.join(gone)}")
    return int(not all(gpu.is_healthy for gpu in gpus.values()))


def _examine(gpu: int) -> Examined:
    import torch

    from inbounds.runtime import triton_health

    name, chosen = "does not answer", chosen_by_environment()
    try:
        major, minor = torch.cuda.get_device_capability(gpu)
        name = f"{torch.cuda.get_device_name(gpu)}, compute capability {major}.{minor}"
        obstacle = triton_health.obstacle_on(gpu)
    except RuntimeError as error:
        reason = f"it cannot be used now ({triton_health.summary(error)}). Look at `nvidia-smi`."
        return Examined(name, "an error", reason, is_healthy=False)

    is_healthy = obstacle is None
    takes_triton = is_healthy if chosen == "auto" else chosen == "triton"
    reason = "a test kernel ran." if is_healthy else str(obstacle)
    if chosen != "auto":
        reason = f"{VARIABLE} is {chosen!r}. Also, {reason}"
    return Examined(name, "Triton" if takes_triton else "plain PyTorch", reason, is_healthy)


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _print_table(*rows: tuple[str, ...]) -> None:
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    for row in rows:
        print("".join(map(str.ljust, row, widths)).rstrip())
