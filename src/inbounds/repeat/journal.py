"""Writes one process's trace, a line at a time, so that it outlives the process."""

import json
import os
import platform
import sys
import time
from pathlib import Path
from typing import Any

import torch

from inbounds import __version__
from inbounds._base.ranks import rank_from_environment
from inbounds._base.workers import Identity
from inbounds.repeat.trace import Group, Kind


class Journal:
    def __init__(self, folder: Path, identity: Identity) -> None:
        self.file = folder / f"{time.time_ns():020}-{os.getpid()}.jsonl"
        self._names: dict[tuple[str, ...], int] = {}
        self._weights: dict[tuple[str, ...], str] = {}  # the last digest, by names
        self.write("process", *_name_and_ranks(identity), _environment())

    def write(self, *line: object) -> None:
        with self.file.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line, separators=(",", ":")) + "\n")

    def write_groups(self, unit: str, groups: list[Group]) -> None:
        self.write(unit, [self._fields(group) for group in groups])

    def _fields(self, group: Group) -> list[Any]:
        if group.names not in self._names:
            self._names[group.names] = len(self._names)
            self.write("names", group.names)
        is_known = group.kind is Kind.START and self._weights.get(group.names) == group.digest
        if group.kind is Kind.WEIGHT:
            self._weights[group.names] = group.digest
        marks = "" if is_known or len(group.names) == 1 else group.marks
        return [group.kind, self._names[group.names], group.digest, marks, group.value]


def _name_and_ranks(identity: Identity) -> tuple[str, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return f"rank {torch.distributed.get_rank()}", torch.distributed.get_world_size()
    child = f", child {'.'.join(map(str, identity))}" if identity else ""
    return f"rank {rank_from_environment()}{child}", 1


def _environment() -> dict[str, str]:
    """What can change the bits, though the script is the same."""
    facts: dict[str, object] = {
        "inbounds": __version__,
        "Python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "CPU threads": torch.get_num_threads(),
        "CPU instructions": torch.backends.cpu.get_cpu_capability(),
    }
    for name in ("torch", "numpy", "torchvision", "transformers", "timm", "lightning"):
        if version := getattr(sys.modules.get(name), "__version__", None):
            facts[name] = version
    if torch.cuda.is_initialized():
        facts |= {
            "GPU": torch.cuda.get_device_name(),
            "CUDA": torch.version.cuda,
            "cuDNN": torch.backends.cudnn.version(),
        }
    return {name: str(value) for name, value in facts.items()}
