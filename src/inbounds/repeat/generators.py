"""The global random generators, whose states tell a missing seed from other causes."""

import random
import sys
import zlib
from typing import Any

import torch

from inbounds._compat.dispatch import unobserved


class Generators:
    def __init__(self) -> None:
        self._last: dict[str, int] = {}
        self.used()

    def used(self) -> dict[str, int]:
        """Those that were seeded or drawn from since the last call, each with its state's digest.

        One that nobody uses differs between any two runs, and matters to neither.
        """
        states = {name: zlib.crc32(state) for name, state in _states().items()}
        used = {
            name: state for name, state in states.items() if self._last.get(name, state) != state
        }
        self._last = states
        return used


@unobserved()
def _states() -> dict[str, Any]:
    states = {
        "Python's `random`": repr(random.getstate()).encode(),
        "torch's generator for the CPU": torch.get_rng_state().numpy(),
    }
    if numpy_random := sys.modules.get("numpy.random"):
        state = numpy_random.get_state(legacy=False)["state"]
        key = state["key"].tobytes() if "key" in state else b""
        states["NumPy's global generator"] = key + repr(state.get("pos", state)).encode()
    if torch.cuda.is_initialized():
        states["torch's generator for the GPU"] = torch.cuda.get_rng_state().numpy()
    return states
