"""Storing results, with the machine and the versions that gave them."""

import json
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

import torch


def environment() -> dict[str, str]:
    versions = {"Python": platform.python_version(), "torch": str(torch.__version__)}
    for package in ("torchvision", "triton", "DCNv4"):
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            continue
    if not torch.cuda.is_available():
        return {"GPU": "none", **versions}
    libraries = {"CUDA": str(torch.version.cuda), "cuDNN": str(torch.backends.cudnn.version())}
    return {"GPU": torch.cuda.get_device_name(), "CPU": processor(), **versions, **libraries}


def processor() -> str:
    for line in Path("/proc/cpuinfo").read_text(encoding="utf-8").splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


def write(path: Path, results: dict[str, Any]) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def store(path: Path, results: dict[str, Any]) -> None:
    write(path, results)
    print(f"Wrote {path.parent.name}/{path.name}")
