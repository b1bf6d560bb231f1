"""The part of a placeholder that is only arithmetic: its shape, its strides and its views."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, TypeVar

import torch

Sizes = tuple[Any, ...]  # each an int or a `Size`
Self = TypeVar("Self", bound="Layout")


def contiguous_strides(shape: Sequence[Any]) -> Sizes:
    strides = [1]
    for length in reversed(shape[1:]):
        strides.insert(0, strides[0] * length)
    return tuple(strides[: len(shape)])


@dataclasses.dataclass(frozen=True, eq=False)
class Layout:
    """Its methods do what a tensor's of the same names do."""

    dtype: torch.dtype
    shape: Sizes
    strides: Sizes
    offset: Any  # in elements

    def dim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        """This ties the plan to one length, and `shape[0]` does not."""
        return int(self.shape[0])

    def numel(self) -> Any:
        return math.prod(self.shape)

    def stride(self, dim: int | None = None) -> Any:
        return self.strides if dim is None else self.strides[dim]

    def element_size(self) -> int:
        return self.dtype.itemsize

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.numel() * self.itemsize

    def is_contiguous(self) -> bool:
        axes = zip(self.shape, self.strides, contiguous_strides(self.shape), strict=True)
        return all(got == want or length == 1 for length, got, want in axes) or self.numel() == 0

    def has_no_gaps(self) -> bool:
        """Whether it is contiguous, with its dimensions in some order."""
        if self.is_contiguous():
            return True
        by_stride = sorted(range(self.dim()), key=self.stride, reverse=True)
        return self.permute(*by_stride).is_contiguous()

    def permute(self: Self, *order: int) -> Self:
        return self._with([self.shape[d] for d in order], [self.strides[d] for d in order])

    def transpose(self: Self, first: int, second: int) -> Self:
        order = list(range(self.dim()))
        order[first], order[second] = order[second], order[first]
        return self.permute(*order)

    def movedim(self: Self, source: int, destination: int) -> Self:
        order = list(range(self.dim()))
        order.insert(destination % self.dim(), order.pop(source))
        return self.permute(*order)

    @property
    def mT(self: Self) -> Self:
        return self.transpose(-2, -1)

    def __getitem__(self: Self, index: Any) -> Self:
        """For None, `...`, and integers and slices that are not negative."""
        entries = list(index) if isinstance(index, tuple) else [index]
        if not any(entry is ... for entry in entries):
            entries.append(...)
        skipped = self.dim() - sum(entry is not None and entry is not ... for entry in entries)
        at = next(position for position, entry in enumerate(entries) if entry is ...)
        entries[at : at + 1] = [slice(None)] * skipped

        axes = zip(self.shape, self.strides, strict=True)
        shape, strides, offset = [], [], self.offset
        for entry in entries:
            length, stride = (1, 1) if entry is None else next(axes)
            if entry is not None and not isinstance(entry, slice):
                if not 0 <= entry < length:
                    raise IndexError(f"A placeholder of shape {self.shape} has no {index}.")
                offset += entry * stride
                continue
            if entry is not None:
                start, length = _start_and_length(entry, length)
                offset += start * stride
            shape.append(length)
            strides.append(stride)
        return dataclasses.replace(self._with(shape, strides), offset=offset)

    def view(self: Self, *shape: Any) -> Self:
        if (viewed := self.view_if_possible(shape)) is None:
            raise RuntimeError(f"{self.shape} with strides {self.strides} has no view {shape}.")
        return viewed

    def unsqueeze(self: Self, dim: int) -> Self:
        dim %= self.dim() + 1
        return self.view(*self.shape[:dim], 1, *self.shape[dim:])

    def unflatten(self: Self, dim: int, sizes: Sequence[Any]) -> Self:
        dim %= self.dim()
        sizes = _complete(sizes, self.shape[dim])
        inner = [stride * self.strides[dim] for stride in contiguous_strides(sizes)]
        return self._with(
            (*self.shape[:dim], *sizes, *self.shape[dim + 1 :]),
            (*self.strides[:dim], *inner, *self.strides[dim + 1 :]),
        )

    def view_if_possible(self: Self, shape: Sequence[Any]) -> Self | None:
        if len(shape) == 1 and isinstance(shape[0], tuple):
            shape = shape[0]
        shape = _complete(shape, self.numel())
        if self.is_contiguous():
            return self._with(shape, contiguous_strides(shape))

        # Each new dimension must lie within one run of evenly spaced elements.
        runs, strides, taken = self._runs(), [], 1
        for length in reversed(shape):
            if length != 1 and taken == runs[0][0]:
                runs, taken = runs[1:], 1
            strides.append(runs[0][1] * taken)
            taken *= length
            if taken > runs[0][0]:
                return None
        return self._with(shape, strides[::-1])

    def _runs(self) -> list[tuple[Any, Any]]:
        """The (length, stride) of each set of dimensions that could be merged, innermost first."""
        runs: list[tuple[Any, Any]] = []
        for length, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if length == 1:
                continue
            if runs and stride == runs[-1][0] * runs[-1][1]:
                runs[-1] = (runs[-1][0] * length, runs[-1][1])
            else:
                runs.append((length, stride))
        return runs

    def _with(self: Self, shape: Sequence[Any], strides: Sequence[Any]) -> Self:
        return dataclasses.replace(self, shape=tuple(shape), strides=tuple(strides))


def _start_and_length(part: slice, length: Any) -> tuple[Any, Any]:
    if part.start is None and part.stop is None and part.step is None:
        return 0, length
    stop = length if part.stop is None else min(part.stop, length)
    start = 0 if part.start is None else min(part.start, stop)
    if start < 0 or stop < 0 or part.step is not None:
        raise IndexError(f"A placeholder cannot be sliced by {part}.")
    return start, stop - start


def _complete(shape: Sequence[Any], elements: Any) -> Sizes:
    """The shape with its -1 filled in."""
    known = math.prod(length for length in shape if length != -1)
    complete = tuple([elements // known if length == -1 else length for length in shape])
    if math.prod(complete) != elements:
        raise RuntimeError(f"{elements} elements cannot have the shape {tuple(shape)}.")
    return complete
