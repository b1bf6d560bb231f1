"""Many launches in one call from Python. `player.c` makes them, and this writes its scripts.

A script is a list of 64-bit words: the device, the number of commands, and then each command.
"""

import ctypes
import functools
import struct
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from inbounds._base.native import BuildFailed, build_library

# Takes a script, the addresses that it refers to and a stream. Returns an error message, or None.
Player = Callable[[bytes, bytes, int], bytes | None]


class Parameter(NamedTuple):
    """`value`, plus one of the addresses if `address` is not 0. They are numbered from 1."""

    address: int
    value: int


class Command(NamedTuple):
    """A launch. With no function it zeroes memory, and its parameters are where and how much."""

    parameters: Sequence[Parameter]
    function: int = 0
    programs: int = 0
    threads: int = 0
    shared_bytes: int = 0


def write_script(device: int, commands: Sequence[Command]) -> bytes:
    words = [device, len(commands)]
    for command in commands:
        words += [command.function, command.programs, command.threads, command.shared_bytes]
        words.append(len(command.parameters))
        words += [word for parameter in command.parameters for word in parameter]
    return struct.pack(f"{len(words)}q", *words)


@functools.cache
def load_player() -> Player | None:
    """None where it cannot be built or loaded. Python then makes each launch itself."""
    try:
        with tempfile.TemporaryDirectory() as folder:  # once loaded, the file is not needed
            source = Path(__file__).with_suffix(".c")
            library = ctypes.CDLL(str(build_library(source, Path(folder))))
    except (BuildFailed, OSError):
        return None
    library.play.argtypes = (ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p)
    library.play.restype = ctypes.c_char_p
    return library.play if library.connect_to_driver() else None
