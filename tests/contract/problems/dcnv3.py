"""dcnv3 under the contract."""

from functools import partial

import torch

import inbounds
from tests.contract.problems.dcnv4 import dcnv4_truth
from tests.contract.problems.problem import Problem, huge_batch, stateless


def dcnv3_truth(input, offset, mask, *window, groups, **options):
    each = zip(offset.chunk(groups, 3), mask.chunk(groups, 3), strict=True)
    packed = torch.cat([part for pair in each for part in pair], 3)
    return dcnv4_truth(input, packed, *window, groups=groups, **options)


_OPTIONS = {"groups": 2, "offset_scale": 1.5}
_SHAPES = {"input": (None, 5, 4, 12), "offset": (None, 5, 4, 36), "mask": (None, 5, 4, 18)}
PROBLEMS = [
    Problem(
        "dcnv3",
        _SHAPES,
        stateless(partial(inbounds.dcnv3, **_OPTIONS)),
        partial(dcnv3_truth, **_OPTIONS),
        1.5,
    )
]


def _one_group(input, rows):
    return inbounds.dcnv3(input, rows[..., :18], rows[..., 18:], groups=1)


HUGE = {"batch": huge_batch(_one_group, (64, 64, 256), (64, 64, 27), spread=2.0)}
