"""grid_sample in plain PyTorch."""

import torch
from torch import Tensor

from inbounds.reference.gather import Taps, interpolate, linear_taps
from inbounds.runtime.dtypes import accumulation_dtype

CUBIC = -0.75  # the cubic convolution's free parameter, as in PyTorch and OpenCV


def output_dtype(input: Tensor, widen: bool) -> torch.dtype:
    """`widen` says whether a half input gives a float32 result."""
    return accumulation_dtype(input.dtype) if widen else input.dtype


def reference(
    input: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool, widen: bool
) -> Tensor:
    size = input.shape[2:]
    points = grid.flatten(1, -2).to(accumulation_dtype(input.dtype))  # (N, samples, axes)
    axes = [
        _taps(points[..., len(size) - 1 - axis], length, mode, padding_mode, align_corners)
        for axis, length in enumerate(size)
    ]
    out = interpolate(input.flatten(2).transpose(1, 2), size, axes)  # (N, samples, C)
    out = out.transpose(1, 2).unflatten(2, grid.shape[1:-1])
    return out.to(output_dtype(input, widen)).contiguous()


def _taps(point: Tensor, size: int, mode: str, padding: str, align_corners: bool) -> Taps:
    valid = ~point.isnan() if padding == "border" else point.isfinite()
    point = torch.where(valid, point, 0)
    if padding == "reflection":
        point = _reflect(point, mirror=mode != "bicubic")
    # Beyond 9 every tap is past the edge, however small the image.
    position = _to_pixels(point.clamp(-9, 9), size, align_corners)
    if padding != "zeros" and mode != "bicubic":
        interior = (position > 0) & (position < size - 1)
        position = torch.where(interior, position, position.detach().clamp(0, size - 1))

    if mode == "bilinear":
        taps = linear_taps(position, size)
    elif mode == "nearest":
        index = position.detach().round().long().unsqueeze(-1)
        # round() has a zero slope, which gives the grid a gradient of zeros instead of none.
        weight = (position - position.detach()).round().unsqueeze(-1) + 1
        taps = Taps(index, weight, (index >= 0) & (index < size))
    else:
        taps = _cubic_taps(position, size, padding, align_corners)
    return Taps(taps.index, taps.weight, taps.inside & valid.unsqueeze(-1))


def _reflect(point: Tensor, mirror: bool) -> Tensor:
    """Reflection about -1 and 1 has period 4. Both steps are exact, however large the point."""
    point = point - 4 * (point.detach() / 4).round()
    if mirror:
        point = torch.where(point > 1, 2 - point, torch.where(point < -1, -2 - point, point))
    return point


def _to_pixels(point: Tensor, size: int, align_corners: bool) -> Tensor:
    if align_corners:
        return (point + 1) / 2 * (size - 1)
    # PyTorch's kernels fuse this multiply and add, and the rounding decides ties in "nearest".
    fused = point.dtype if point.is_mps else torch.float64
    return ((point + 1).to(fused) * size - 1).to(point.dtype) / 2


def _cubic_taps(position: Tensor, size: int, padding: str, align_corners: bool) -> Taps:
    low = position.detach().floor()
    t = position - low
    weight = torch.stack((_outer(t + 1), _inner(t), _inner(1 - t), _outer(2 - t)), -1)
    index = low.long().unsqueeze(-1) + torch.arange(-1, 3, device=position.device)
    if padding == "reflection":
        period = max(2 * size - 2, 1) if align_corners else 2 * size
        index = index % period
        index = torch.minimum(index, period - index - (0 if align_corners else 1))
    if padding != "zeros":
        index = index.clamp(0, size - 1)
    return Taps(index, weight, (index >= 0) & (index < size))


def _inner(distance: Tensor) -> Tensor:
    return ((CUBIC + 2) * distance - (CUBIC + 3)) * distance * distance + 1


def _outer(distance: Tensor) -> Tensor:
    return ((CUBIC * distance - 5 * CUBIC) * distance + 8 * CUBIC) * distance - 4 * CUBIC
