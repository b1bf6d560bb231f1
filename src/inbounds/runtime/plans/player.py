"""Building and loading `player.c`."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from inbounds._compat import cuda, memory
from inbounds._compat import triton as compat


@functools.cache
def load_player() -> Callable[..., Any] | None:
    """Its `play`, or None where it cannot be built or finds no driver. Python then plays."""
    source = Path(__file__).with_suffix(".c").read_text()
    try:
        player = compat.build_extension(source, "player")
    except Exception:  # Triton raises whatever the compiler, its cache or the import did
        return None
    is_connected = player.connect(cuda.current_device, compat.stream_getter(), memory.view_of)
    return player.play if is_connected else None
