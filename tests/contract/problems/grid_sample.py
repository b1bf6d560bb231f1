"""grid_sample under the contract."""

from functools import partial

from torch.nn import functional

import inbounds
from tests.contract.problems.problem import Problem, huge_batch, stateless


def _grid_sample(size, channels, mode, padding, align, **more):
    options = {"mode": mode, "padding_mode": padding, "align_corners": align}
    return Problem(
        f"grid_sample-{len(size)}d-{mode}-{padding}",
        {"input": (None, channels, *size), "grid": (None, *(1, 5, 7)[-len(size) :], len(size))},
        stateless(partial(inbounds.grid_sample, **options)),
        partial(functional.grid_sample, **options),
        spread=0.8,
        lattice=0.25,
        **more,
    )


PROBLEMS = [
    _grid_sample((5, 9), 3, "bilinear", "zeros", True),
    _grid_sample((3, 4, 5), 2, "bilinear", "border", False, wild=(None, 5.0, -5.0, 5.0, -5.0)),
    _grid_sample((4, 5), 2, "bicubic", "reflection", False, wild=(None, None, None, 0.0, 0.0)),
    _grid_sample((5, 3), 9, "nearest", "zeros", False),
]
_sample = partial(inbounds.grid_sample, align_corners=True)
HUGE = {
    "rounds": huge_batch(_sample, (1, 512, 512), (8, 8, 2), spread=0.5),
    "fixed point": huge_batch(_sample, (2, 512, 512), (40, 40, 2), spread=0.5),
    "sorting": huge_batch(_sample, (64, 128, 128), (40, 40, 2), spread=0.5),
}
