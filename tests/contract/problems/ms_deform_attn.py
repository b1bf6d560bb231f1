"""ms_deform_attn under the contract."""

from functools import partial

import torch

import inbounds
from tests.contract.problems.problem import Problem, huge_batch


def attention_truth(value, locations, weights, *, shapes, starts=None, points=None):
    """One level at a time, through PyTorch's grid_sample."""
    if points is None:
        points = [locations.shape[4]] * len(shapes)
        locations, weights = locations.flatten(3, 4), weights.flatten(3)
    batch, _, heads, _ = value.shape
    sizes = [height * width for height, width in shapes]
    starts = starts or [sum(sizes[:level]) for level in range(len(sizes))]

    out = 0
    by_level = zip(
        shapes, starts, locations.split(points, 3), weights.split(points, 3), strict=True
    )
    for (height, width), start, where, weight in by_level:
        if height * width == 0 or where.shape[3] == 0:
            continue
        images = value[:, start : start + height * width].permute(0, 2, 3, 1).flatten(0, 1)
        where, weight = (tensor.transpose(1, 2).flatten(0, 1) for tensor in (where, weight))
        # As in the original, a point exactly one pixel before the first has no slope.
        weight = weight * (where * where.new_tensor([width, height]) > -0.5).all(-1)
        sampled = torch.grid_sampler_2d(
            images.unflatten(2, (height, width)), 2 * where - 1, 0, 0, False
        )
        out = out + (sampled * weight.unsqueeze(1)).sum(3)
    return out.unflatten(0, (batch, heads)).flatten(1, 2).mT


def _attention(name, shapes, heads, channels, taps, points=None):
    sizes = torch.tensor(shapes).prod(1)

    def bind(batch, device, backend):
        tables = torch.tensor(shapes, device=device), (sizes.cumsum(0) - sizes).to(device)

        def attend(value, locations, weights):
            options = {"points_per_level": points, "backend": backend}
            return inbounds.ms_deform_attn(value, *tables, locations, weights, **options)

        return attend

    inputs = {
        "value": (None, int(sizes.sum()), heads, channels),
        "sampling_locations": (None, 5, heads, *taps, 2),
        "attention_weights": (None, 5, heads, *taps),
    }
    truth = partial(attention_truth, shapes=shapes, points=points)
    return Problem(f"ms_deform_attn-{name}", inputs, bind, truth, 0.4, centre=0.5, lattice=1 / 8)


PROBLEMS = [
    _attention("plain", [(4, 8), (2, 4)], heads=2, channels=8, taps=(2, 2)),
    _attention("uneven", [(4, 2), (1, 4), (2, 1)], 3, 3, taps=(6,), points=(3, 1, 2)),
]


def _one_level(value, points):
    return inbounds.ms_deform_attn(value, [(64, 64)], None, points[..., :2], points[..., 2])


HUGE = {"batch": huge_batch(_one_level, (4096, 2, 128), (512, 2, 1, 4, 3), spread=0.5)}
