"""The levels' sizes and starts: checked if they are on the host, and put beside `value`."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from inbounds.runtime import checks
from inbounds.runtime.backends import is_unwatched

Shapes = Tensor | Sequence[Sequence[int]]
Starts = Tensor | Sequence[int] | None


def as_tensors(value: Tensor, shapes: Shapes, starts: Starts) -> tuple[Tensor, Tensor]:
    """Nothing here waits for the GPU. So what is already there is left to the kernels to check."""
    if (
        isinstance(shapes, Tensor)
        and isinstance(starts, Tensor)
        and shapes.is_cuda
        and starts.is_cuda
    ):
        return shapes, starts
    checks.dimensions("value", value, {4: "(N, S, heads, channels)"})
    known_shapes, known_starts = _on_the_host(shapes), _on_the_host(starts)
    if known_shapes is not None or shapes is None:
        sizes = _sizes_of(known_shapes)
        if starts is None:
            starts = known_starts = [0, *itertools.accumulate(sizes)][:-1]
            _check_total(sizes, value.shape[1])
        elif known_starts is not None:
            _check_starts(known_starts, sizes, value.shape[1])

    shapes = _beside(value, shapes)
    if starts is None:
        areas = shapes.prod(-1)
        return shapes, areas.cumsum(0) - areas
    return shapes, _beside(value, starts)


def _on_the_host(table: Any) -> Any:
    """Its numbers, or None if they cannot be read at once."""
    if isinstance(table, np.ndarray):
        return table.tolist()
    if not isinstance(table, Tensor):
        return table
    return table.tolist() if table.is_cpu and is_unwatched([table]) else None


def _sizes_of(shapes: Any) -> list[int]:
    is_list = isinstance(shapes, (list, tuple))
    if not (is_list and all(hasattr(shape, "__len__") and len(shape) == 2 for shape in shapes)):
        raise checks.ArgumentError(
            f"`spatial_shapes` is {shapes!r}. Pass a (height, width) pair for each level."
        )
    for shape in shapes:
        checks.at_least("spatial_shapes", 0, *shape)
    return [height * width for height, width in shapes]


def _check_total(sizes: list[int], pixels: int) -> None:
    if sum(sizes) != pixels:
        raise checks.ArgumentError(
            f"`spatial_shapes` has levels of {sizes} pixels, {sum(sizes)} in all, but `value` has "
            f"{pixels}. Take the shapes from the maps that were flattened into `value`."
        )


def _check_starts(starts: Any, sizes: list[int], pixels: int) -> None:
    if not isinstance(starts, (list, tuple)) or len(starts) != len(sizes):
        raise checks.ArgumentError(
            f"`level_start_index` is {starts!r}, but there are {len(sizes)} levels. Pass each "
            "one's first pixel in `value`, or None if they follow one another."
        )
    if sum(sizes) > pixels:
        _check_total(sizes, pixels)

    spans = [(start, start + size) for start, size in zip(starts, sizes, strict=True)]
    is_outside = any(start < 0 or end > pixels for start, end in spans)
    overlap = any(min(a[1], b[1]) > max(a[0], b[0]) for a, b in itertools.combinations(spans, 2))
    if is_outside or overlap:
        trouble = f"leave `value`, which has {pixels}" if is_outside else "overlap"
        raise checks.ArgumentError(
            f"`level_start_index` is {list(starts)}, so that levels of {sizes} pixels {trouble}. "
            "Pass the running sum of their sizes, beginning at 0, or None."
        )


def _beside(value: Tensor, table: Any) -> Tensor:
    if isinstance(table, Tensor):
        return table.to(value.device, non_blocking=True) if table.is_cpu else table
    if torch.compiler.is_compiling() or not value.is_cuda:
        return torch.tensor(table, device=value.device)

    numbers = torch.tensor(table, device="cpu")
    if torch.cuda.is_current_stream_capturing():  # a graph cannot copy from ordinary memory
        filled = [torch.full((), n, device=value.device) for n in numbers.flatten().tolist()]
        return torch.stack(filled).view(numbers.shape)
    return numbers.to(value.device, non_blocking=True)
