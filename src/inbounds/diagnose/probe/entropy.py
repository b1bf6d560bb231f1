"""Give NumPy's unseeded generators the same seeds in every run, so that a failure comes back."""

import hashlib
from collections import Counter
from typing import Any

from inbounds._base.imports import when_imported
from inbounds.diagnose.probe.lifetime import Lifetime


def hold(lifetime: Lifetime) -> None:
    """They still differ from each other, also between a loader's workers and its epochs."""
    counts: Counter[str] = Counter()

    def randbits(bits: int) -> int:
        counts[lifetime.strand] += 1
        digest = hashlib.shake_128(ascii((lifetime.strand, counts[lifetime.strand])).encode())
        return int.from_bytes(digest.digest(bits // 8), "big")

    def replace(module: Any) -> None:
        module.bit_generator.randbits = randbits  # where every unseeded generator turns

    when_imported("numpy.random", replace)
