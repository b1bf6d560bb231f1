"""Keeps torch.compile from splitting a scan, such as `cumsum`, over blocks that race.

These stand in for two methods of Inductor's `Scan`, which always gets them by keyword.
"""

import importlib
from typing import Any

import torch

NEVER_SPLIT = 8192  # elements of a contiguous line


def _could_drift(device: torch.device, dtype: torch.dtype) -> bool:
    return device.type == "cuda" and dtype.is_floating_point


def is_long(**scan: Any) -> bool:
    if len(scan["dtypes"]) != 1 or not scan.get("can_fallback_to_aten", True):
        return False
    length = scan["size"][scan["axis"]]
    is_symbolic = bool(getattr(length, "free_symbols", None))
    return _could_drift(scan["device"], scan["dtypes"][0]) and (is_symbolic or length > NEVER_SPLIT)


def leave_to_aten(**scan: Any) -> list[None]:
    """PyTorch's own kernel repeats, and is quicker on a long line than one block would be."""
    return [None]


def could_split(**scan: Any) -> bool:
    return _could_drift(scan["device"], scan["dtype"])


def unsplit(**scan: Any) -> tuple[Any, int]:
    hints = importlib.import_module("torch._inductor.runtime.hints").ReductionHint
    is_last_axis = scan["axis"] == len(scan["pointwise_ranges"])
    return hints.INNER if is_last_axis else hints.DEFAULT, 1
