"""Cures, and one check, for bugs that lie around an operator and not in one that we replace.

Each comes from a chapter of the book, and each is called by hand: the switch installs none.
"""

from inbounds.remedies.alignment import aligned
from inbounds.remedies.buffers import restore_buffers
from inbounds.remedies.prefetch import Prefetcher
from inbounds.remedies.transducer import rnnt_loss
from inbounds.remedies.unwritten import fresh_memory, unwritten_tensors

__all__ = [
    "Prefetcher",
    "aligned",
    "fresh_memory",
    "restore_buffers",
    "rnnt_loss",
    "unwritten_tensors",
]
