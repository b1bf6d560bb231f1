"""dcnv4 under the contract."""

from functools import partial

import torch
from torch.nn import functional

import inbounds
from tests.contract.problems.problem import Problem, huge_batch, stateless


def dcnv4_truth(
    value,
    offset_mask,
    kernel_size=3,
    stride=1,
    padding=1,
    dilation=1,
    *,
    groups,
    offset_scale=1.0,
    remove_center=False,
):
    """One tap at a time, through PyTorch's grid_sample."""
    (kh, kw), stride, padding, dilation = (
        (v, v) if isinstance(v, int) else v for v in (kernel_size, stride, padding, dilation)
    )
    batch, height, width, _ = value.shape
    taps = [(j, i) for i in range(kw) for j in range(kh)]
    if remove_center:
        taps.remove((kh // 2, kw // 2))
    rows = offset_mask[..., : groups * len(taps) * 3].unflatten(3, (groups, -1))
    rows = rows.movedim(3, 1).flatten(0, 1)
    # Padding to 2^k + 1 pixels makes normalising the coordinates exact.
    side = 2 ** max(height, width).bit_length()
    images = value.unflatten(3, (groups, -1)).permute(0, 3, 4, 1, 2).flatten(0, 1)
    images = functional.pad(images, (0, side + 1 - width, 0, side + 1 - height))
    out = 0
    for k, tap in enumerate(taps):
        positions = []
        for axis, kernel in ((1, kw), (0, kh)):
            centre = dilation[axis] * (kernel - 1) // 2
            index = torch.arange(rows.shape[1 + axis], device=rows.device)
            start = index.view((-1, 1) if axis == 0 else -1) * stride[axis] - padding[axis] + centre
            offset = rows[..., 2 * k + 1 - axis]
            positions.append(start + (tap[axis] * dilation[axis] + offset - centre) * offset_scale)
        grid = torch.stack(positions, -1)
        weight = rows[..., 2 * len(taps) + k] * (grid > -1).all(-1)
        sampled = torch.grid_sampler_2d(images, grid * 2 / side - 1, 0, 0, True)
        out = out + sampled * weight.unsqueeze(1)
    return out.unflatten(0, (batch, groups)).permute(0, 3, 4, 1, 2).flatten(3)


def _dcnv4(name, channels, rows, **options):
    shapes = {"value": (None, 5, 4, channels), "offset_mask": (None, *rows)}
    ours, truth = partial(inbounds.dcnv4, **options), partial(dcnv4_truth, **options)
    return Problem(f"dcnv4-{name}", shapes, stateless(ours), truth, 1.5)


PROBLEMS = [
    _dcnv4("plain", 16, (5, 4, 56), groups=2),
    _dcnv4("strided", 6, (3, 2, 49), groups=2, stride=2, offset_scale=1.5, remove_center=True),
]
_one_group = partial(inbounds.dcnv4, groups=1)
HUGE = {"batch": huge_batch(_one_group, (64, 64, 256), (64, 64, 32), spread=2.0)}
