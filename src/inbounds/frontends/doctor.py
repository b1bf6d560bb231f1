"""`inbounds doctor`."""

import argparse
import os
import platform
from importlib import metadata

from inbounds import __version__

NAME = "doctor"
PURPOSE = "show the versions, the GPUs and the compiler, and which backend each operator will take"
EPILOG = "Exits with 1 if there is a GPU on which the kernels cannot run, and otherwise with 0."


def add_options(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def execute(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    import torch  # which loads the operators

    from inbounds._base.errors import ArgumentError
    from inbounds._compat import probe
    from inbounds.runtime import backends, triton_health
    from inbounds.runtime.operator import OPERATORS

    try:
        chosen = backends.chosen_by_environment()
    except ArgumentError as error:
        parser.error(str(error))

    gpus = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    obstacles = [triton_health.obstacle_on(gpu) for gpu in gpus]
    rows = [
        ("inbounds", __version__),
        ("Python", f"{platform.python_version()} on {platform.system()}"),
        ("torch", f"{torch.__version__}, built for CUDA {torch.version.cuda or '(none)'}"),
        ("Triton", _version("triton")),
        ("torchvision", _version("torchvision")),
        ("C compiler", triton_health.c_compiler() or "none found"),
        (backends.VARIABLE, os.environ.get(backends.VARIABLE) or "not set"),
    ]
    for gpu in gpus:
        major, minor = torch.cuda.get_device_capability(gpu)
        rows.append((f"GPU {gpu}", f"{torch.cuda.get_device_name(gpu)}, sm_{major}{minor}"))
    if not gpus:
        rows.append(("GPU", "none that torch can use"))
    _print(rows)

    print()
    on_gpus = [
        f"{_backend(chosen, can_run=obstacle is None)} on GPU {gpu}"
        for gpu, obstacle in enumerate(obstacles)
    ]
    _print([(name, ", ".join([*on_gpus, "plain PyTorch on the CPU"])) for name in OPERATORS])
    for obstacle in dict.fromkeys(filter(None, obstacles)):
        print(f"\nThe kernels cannot run, because {obstacle}")
    if gone := [name for name, found in probe.found.items() if not found and gpus]:
        print(f"\nWe do without these private names, which may cost speed: {', '.join(gone)}")
    return int(any(obstacles))


def _backend(chosen: str, can_run: bool) -> str:
    if chosen == "triton" and not can_run:
        return "an error"
    return "Triton" if can_run and chosen != "reference" else "plain PyTorch"


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _print(rows: list[tuple[str, str]]) -> None:
    for name, value in rows:
        print(f"{name:20}{value}")
