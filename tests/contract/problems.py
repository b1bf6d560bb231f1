"""The operators under contract. An operator joins the suite by adding a `Problem` here.

Each is paired with a float64 truth that shares no code with the package.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torchvision
from torch.nn import functional

import inbounds
from tests.support import seeded


@dataclass(frozen=True)
class Problem:
    name: str
    # Each input's shape. The first is the data and the second the coordinates. None is the batch.
    shapes: dict[str, tuple]
    bind: Callable  # (batch, device, backend) -> function of the inputs
    truth: Callable
    spread: float = 2.0  # of the coordinates
    centre: float = 0.0
    lattice: float = 1.0  # coordinates that are multiples of this fall on pixels or borders
    roundings: int = 1  # how often a half result is rounded on its way
    # What NaN, inf, -inf, 1e30 and -1e30 must act as. None is "NaN, and so no sample at all".
    wild: tuple = (1000.0,) * 5

    def __str__(self):
        return self.name

    def inputs(self, batch=2, dtype=torch.float32, device="cpu", on_lattice=False):
        """Seeded inputs. Coordinates have few bits, so float32 puts them in float64's cells."""
        tensors = [
            seeded(*(batch if n is None else n for n in shape), seed=10 + index)
            for index, shape in enumerate(self.shapes.values())
        ]
        coordinates = tensors[1] * self.spread + self.centre
        if on_lattice:
            tensors[1] = (coordinates / self.lattice).round() * self.lattice
        else:
            tensors[1] = (coordinates * 64).round() / 64 + 1 / 512
        return [tensor.to(device, dtype) for tensor in tensors]

    def on(self, target, batch=2):
        return self.bind(batch, target.device, target.backend)

    @property
    def batched(self):
        return [shape[0] is None for shape in self.shapes.values()]


def _stateless(function):
    return lambda batch, device, backend: partial(function, backend=backend)


def _grid_sample(size, channels, mode, padding, align, **more):
    options = {"mode": mode, "padding_mode": padding, "align_corners": align}
    return Problem(
        f"grid_sample-{len(size)}d-{mode}-{padding}",
        {"input": (None, channels, *size), "grid": (None, *(1, 5, 7)[-len(size) :], len(size))},
        _stateless(partial(inbounds.grid_sample, **options)),
        partial(functional.grid_sample, **options),
        spread=0.8, lattice=0.25, **more,
    )  # fmt: skip


def _deform(name, channels, weight, offset_groups, out_size, **window):
    def call(function, input, offset, weight, bias, mask, **backend):
        return function(input, offset, weight, bias, mask=mask, **window, **backend)

    taps = offset_groups * weight[2] * weight[3]
    shapes = {
        "input": (None, channels, 5, 4), "offset": (None, 2 * taps, *out_size), "weight": weight,
        "bias": weight[:1], "mask": (None, taps, *out_size),
    }  # fmt: skip
    ours, truth = (
        partial(call, f) for f in (inbounds.deform_conv2d, torchvision.ops.deform_conv2d)
    )
    return Problem(f"deform_conv2d-{name}", shapes, _stateless(ours), truth, 1.5, roundings=3)


def dcnv4_truth(
    value, offset_mask, kernel_size=3, stride=1, padding=1, dilation=1,
    *, groups, offset_scale=1.0, remove_center=False,
):  # fmt: skip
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
    return Problem(f"dcnv4-{name}", shapes, _stateless(ours), truth, 1.5)


def _sparse_grid(interpolation, features, dim=3):
    """Each "image" is an island of 2 x 2 x 2 blocks around the origin, stacked along z."""

    def bind(batch, device, backend):
        grid = inbounds.SparseDenseGrid(3, 8 * max(batch, 1), features, dim, device)
        lift = torch.zeros(batch, 1, 3, device=device)
        lift[:, 0, 2] = torch.arange(batch) * 8.0 * dim
        grid.spatial_init_(lift[:, 0] - 1)

        def query(embeddings, x):
            table = embeddings.flatten(0, 1)
            table = table if batch else functional.pad(table, (0, 0, 0, 0, 0, 8))
            x = x + lift[..., 3 - x.shape[2] :].to(x.device)
            arguments = (x.flatten(0, 1), interpolation), {"backend": backend}
            out, _ = torch.func.functional_call(grid, {"embeddings": table}, *arguments)
            return out.unflatten(0, x.shape[:2])

        return query

    def truth(embeddings, x):
        volume = embeddings.view(-1, 2, 2, 2, dim, dim, dim, features)
        volume = volume.permute(0, 1, 4, 2, 5, 3, 6, 7).reshape(-1, *[2 * dim] * 3, features)
        low = x.detach().floor()
        t, low = x - low, low.long() + dim
        steps = (0,) if interpolation == "nearest" else (0, 1)
        valid = ((low >= 0) & (low + steps[-1] < 2 * dim)).all(-1, keepdim=True)
        t = {"nearest": 0 * t, "linear": t, "smooth_step": 3 * t**2 - 2 * t**3}[interpolation]
        out = 0
        for corner in map(torch.tensor, itertools.product(steps, repeat=3)):
            i, j, k = ((low + corner) * valid).unbind(-1)
            weight = torch.where(corner == 1, t, 1 - t).prod(-1, keepdim=True)
            out = out + volume[torch.arange(len(x))[:, None], k, j, i] * weight
        return out * valid

    shapes = {"embeddings": (None, 8, dim**3, features), "x": (None, 21, 3)}
    return Problem(f"sparse_grid-{interpolation}", shapes, bind, truth, 1.5, centre=-0.5)


PROBLEMS = [
    _grid_sample((5, 9), 3, "bilinear", "zeros", True),
    _grid_sample((3, 4, 5), 2, "bilinear", "border", False, wild=(None, 5.0, -5.0, 5.0, -5.0)),
    _grid_sample((4, 5), 2, "bicubic", "reflection", False, wild=(None, None, None, 0.0, 0.0)),
    _grid_sample((5, 3), 9, "nearest", "zeros", False),
    _deform("grouped", 6, (4, 3, 2, 3), 3, (3, 2), stride=(2, 1), padding=1, dilation=(1, 2)),
    _deform("dense", 8, (5, 8, 3, 3), 1, (3, 2)),
    _deform("depthwise", 4, (4, 1, 3, 3), 1, (3, 2)),
    _dcnv4("plain", 16, (5, 4, 56), groups=2),
    _dcnv4("strided", 6, (3, 2, 49), groups=2, stride=2, offset_scale=1.5, remove_center=True),
    _sparse_grid("linear", 5),
    _sparse_grid("smooth_step", 4),
    _sparse_grid("nearest", 1),
]
# One problem for each operator, for the checks of machinery that problems of one operator share.
OPERATORS = [PROBLEMS[index] for index in (0, 4, 7, 9)]
