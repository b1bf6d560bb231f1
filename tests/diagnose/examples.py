"""For each detector, a script for the simulated GPU, with one bug and its fix."""

from typing import NamedTuple

PRELUDE = """
import ctypes, numpy, torch, device
raw = ctypes.CDLL(device.__file__)
raw.copy.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_long] * 3
def sizes(*numbers): return torch.from_numpy(numpy.array(numbers))
"""


class Example(NamedTuple):
    source: str  # follows the prelude, with `bug` or `fix` in place of its {}
    bug: str
    fix: str
    tensor: str  # as the finding must call it


EXAMPLES = {
    "wrong device": Example(
        source="x = {}\ndevice.shift(x, sizes(8, 8, 0, 0))",
        bug="torch.from_numpy(numpy.ones(8, 'float32'))",
        fix="torch.ones(8)",
        tensor="`x`",
    ),
    "out of bounds": Example(
        source="x = torch.ones({})\ndevice.shift(x, sizes(8, 8, 0, 0))",
        bug="4",
        fix="8",
        tensor="`x`",
    ),
    "bad index": Example(
        source="rows = torch.tensor([0, {}])\ntorch.ones(3)[rows]",
        bug="3",
        fix="2",
        tensor="`rows`",
    ),
    "drift": Example(
        source="{}(torch.ones(4))",
        bug="device.wobble",
        fix="torch.clone",
        tensor="result 1",
    ),
}
