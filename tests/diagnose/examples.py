"""For each detector, a script for the simulated GPU, with one bug and its fix."""

from typing import NamedTuple

import pytest
import torch

PRELUDE = """
import ctypes, numpy, torch, device
raw = ctypes.CDLL(device.__file__)
raw.copy.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_long] * 3
def sizes(*numbers): return torch.from_numpy(numpy.array(numbers))
"""


def skip_unless_half_offsets_wrap():
    """Old releases refuse half precision on the CPU, and a later one may mend it."""
    image = torch.arange(2.0).view(2, 1, 1, 1).repeat(1, 1, 257, 128).half()[1:]
    try:
        corner = torch.grid_sampler_2d(image, torch.ones(1, 1, 1, 2).half(), 0, 0, True)
    except RuntimeError as error:
        pytest.skip(str(error))
    if corner == 1:
        pytest.skip("this PyTorch samples a large half-precision image correctly")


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
    "misalignment": Example(
        source="whole = torch.ones(2, 8)\npart = whole[:, {}:]\ndevice.load_rows(whole, part, 8)",
        bug="2",
        fix="4",
        tensor="`part`",
    ),
    "32-bit overflow": Example(
        source="table = torch.empty({}, 2**30, dtype=torch.uint8)\ndevice.sum_first_column(table)",
        bug="3",
        fix="2",
        tensor="`table`",
    ),
    "16-bit overflow": Example(
        source="""
image = torch.ones(2, 257, 128).half()[1:, None]
torch.grid_sampler_2d(image.{0}(), torch.ones(1, 1, 1, 2).{0}(), 0, 0, True)
""",
        bug="half",
        fix="float",
        tensor="`image`",
    ),
    "freed memory": Example(
        source="""
upload = torch.cuda.Stream()
for _ in range(4):
    with torch.cuda.stream(upload):
        batch = torch.ones(100)
    torch.cuda.current_stream().wait_stream(upload)
    {}
    batch.sum()
""",
        bug="pass",
        fix="batch.record_stream(torch.cuda.current_stream())",
        tensor="`batch`",
    ),
    "unwritten memory": Example(
        source="total = torch.{}(4)\ntotal += 1\nprint(total.sum().item())",
        bug="empty",
        fix="zeros",
        tensor="`total`",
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
    "NaN or infinity": Example(
        source="x = torch.full((2,), {}, requires_grad=True)\ny = x.log()\ny.sum().backward()",
        bug="0.0",
        fix="1.0",
        tensor="`y`",
    ),
    "drift": Example(
        source="{}(torch.ones(4))",
        bug="device.wobble",
        fix="torch.clone",
        tensor="result 1 of device.wobble",
    ),
}
