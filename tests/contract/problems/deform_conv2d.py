"""deform_conv2d under the contract."""

from functools import partial

import torchvision

import inbounds
from tests.contract.problems.problem import Problem, huge_batch, stateless


def _deform(name, channels, weight, offset_groups, out_size, **window):
    def call(function, input, offset, weight, bias, mask, **backend):
        return function(input, offset, weight, bias, mask=mask, **window, **backend)

    taps = offset_groups * weight[2] * weight[3]
    shapes = {
        "input": (None, channels, 5, 4),
        "offset": (None, 2 * taps, *out_size),
        "weight": weight,
        "bias": weight[:1],
        "mask": (None, taps, *out_size),
    }
    ours, truth = (
        partial(call, f) for f in (inbounds.deform_conv2d, torchvision.ops.deform_conv2d)
    )
    return Problem(f"deform_conv2d-{name}", shapes, stateless(ours), truth, 1.5, roundings=3)


def _strided(input, offset):
    return inbounds.deform_conv2d(input, offset, input.new_ones(8, 64, 3, 3) / 32, stride=8)


PROBLEMS = [
    _deform("grouped", 6, (4, 3, 2, 3), 3, (3, 2), stride=(2, 1), padding=1, dilation=(1, 2)),
    _deform("dense", 8, (5, 8, 3, 3), 1, (3, 2)),
    _deform("depthwise", 4, (4, 1, 3, 3), 1, (3, 2)),
]
HUGE = {"batch": huge_batch(_strided, (64, 128, 128), (18, 16, 16), spread=2.0)}
