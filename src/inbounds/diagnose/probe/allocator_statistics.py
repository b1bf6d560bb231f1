"""Answer `torch.cuda.memory_allocated()`, `memory_summary()` and the like under guard pages."""

import ctypes
from typing import Any

from inbounds._compat import device_state

DEVICES = 64  # as in guard.c
_TENSORS, _BYTES, _PAGE_BYTES = range(3)  # the tallies that guard.c keeps for each device
_FIELDS = ("current", "peak", "allocated", "freed")

# PyTorch's statistics, and the tally that answers each. Those with None read zero.
_POOLED = {
    "allocation": _TENSORS,
    "active": _TENSORS,
    "segment": _TENSORS,
    "allocated_bytes": _BYTES,
    "active_bytes": _BYTES,
    "requested_bytes": _BYTES,
    "reserved_bytes": _PAGE_BYTES,
    "inactive_split": None,
    "inactive_split_bytes": None,
}
_UNPOOLED = ("oversize_allocations", "oversize_segments")
_COUNTERS = (
    "num_alloc_retries",
    "num_ooms",
    "num_sync_all_streams",
    "num_device_alloc",
    "num_device_free",
)


class _Tally(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_uint64) for name in _FIELDS)


def install(library: ctypes.CDLL) -> None:
    """`library` is guard.c's."""
    tallies = (_Tally * 3 * DEVICES).in_dll(library, "statistics")

    def read(device: int) -> dict[str, Any]:
        statistics: dict[str, Any] = {"max_split_size": -1, **dict.fromkeys(_COUNTERS, 0)}
        statistics |= {name: _as_dict(_Tally()) for name in _UNPOOLED}
        for name, number in _POOLED.items():
            total = _as_dict(_Tally() if number is None else tallies[device][number])
            statistics[name] = {"all": total, "large_pool": total, "small_pool": _as_dict(_Tally())}
        return statistics

    def reset_peaks(device: int) -> None:
        for tally in tallies[device]:
            tally.peak = tally.current

    def reset_totals(device: int) -> None:
        for tally in tallies[device]:
            tally.allocated = tally.freed = 0

    device_state.replace_allocator_function("memory_stats_as_nested_dict", read)
    device_state.replace_allocator_function("reset_peak_memory_stats", reset_peaks)
    device_state.replace_allocator_function("reset_accumulated_memory_stats", reset_totals)


def _as_dict(tally: _Tally) -> dict[str, int]:
    return {name: getattr(tally, name) for name in _FIELDS}
