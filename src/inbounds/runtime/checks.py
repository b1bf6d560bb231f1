"""Checks. An error names the argument, what arrived, what was expected and the remedy."""

from collections.abc import Sequence

import torch
from torch import Tensor

from inbounds._base.errors import ArgumentError as ArgumentError
from inbounds._base.errors import at_least as at_least
from inbounds._base.errors import is_integer as is_integer
from inbounds._base.errors import one_of as one_of
from inbounds._base.strides import extent
from inbounds.runtime.dtypes import FLOATS, accumulation_dtype


def tensors(**arguments: object) -> None:
    for name, value in arguments.items():
        if not isinstance(value, Tensor):
            raise TypeError(
                f"`{name}` is of type {type(value).__name__}, but a tensor was expected. "
                "Convert it with torch.as_tensor."
            )


def same_device(**arguments: Tensor | None) -> None:
    """Every tensor must be on the device of the first."""
    (first, anchor), *others = arguments.items()
    assert anchor is not None
    for name, value in others:
        if value is not None and value.device != anchor.device:
            raise ArgumentError(
                f"`{name}` is on {value.device}, but `{first}` is on {anchor.device}. "
                f"Move it with `{name}.to('{anchor.device}')`. If a module holds it as a plain "
                "attribute, Module.to() leaves it behind: make it an nn.Parameter to learn it, or "
                "keep it fixed with register_buffer()."
            )


def within_storage(names: Sequence[str], values: Sequence[Tensor | None]) -> None:
    """Each tensor's storage must still reach its last element. Offloading shrinks storages."""
    for name, value in zip(names, values, strict=False):
        if value is None:
            continue
        needed = (value.storage_offset() + extent(value)) * value.itemsize
        if (held := value.untyped_storage().nbytes()) < needed and value.numel():
            raise ArgumentError(
                f"`{name}` spans {needed} bytes, but its storage has {held}: it was freed or "
                "resized. Restore it before this call, or before its backward pass."
            )


def dimensions(name: str, value: Tensor, layouts: dict[int, str]) -> None:
    if value.dim() not in layouts:
        hint = "; unsqueeze(0) adds a missing batch dimension" * (value.dim() + 1 in layouts)
        raise ArgumentError(
            f"`{name}` has shape {tuple(value.shape)}, but {' or '.join(layouts.values())} was "
            f"expected. Reshape it{hint}."
        )


def shape(name: str, value: Tensor, expected: Sequence[int], because: str) -> None:
    if tuple(value.shape) != tuple(expected):
        raise ArgumentError(
            f"`{name}` has shape {tuple(value.shape)}, but {tuple(expected)} was expected: "
            f"{because}."
        )


def has_pixels(name: str, value: Tensor, size: Sequence[int]) -> None:
    if any(length == 0 for length in size):
        raise ArgumentError(
            f"`{name}` has shape {tuple(value.shape)}, but at least one pixel along each spatial "
            "axis was expected. Check the crop or resize that made it."
        )


def floating(name: str, value: Tensor) -> None:
    if value.dtype not in FLOATS:
        raise ArgumentError(
            f"`{name}` is {value.dtype}, but float16, bfloat16, float32 or float64 was expected. "
            f"Convert it with `{name}.float()`."
        )


def indices(**arguments: Tensor) -> None:
    for name, value in arguments.items():
        if value.dtype not in (torch.int32, torch.int64):
            raise ArgumentError(
                f"`{name}` is {value.dtype}, but int32 or int64 was expected. "
                f"Convert it with `{name}.long()`."
            )


def dtype(
    name: str, value: Tensor | None, like: str, other: torch.dtype, *, or_float32: bool
) -> None:
    """`value` must have `like`'s dtype, `other`. With `or_float32`, that may go with a half."""
    allowed = accumulation_dtype(other) if or_float32 else other
    if value is not None and value.dtype not in (other, allowed):
        expected = f"{other}" if allowed == other else f"{other} or {allowed}"
        raise ArgumentError(
            f"`{name}` is {value.dtype}, but {expected} was expected because `{like}` is "
            f"{other}. Convert it with `{name}.to({allowed})`."
        )


def divides(name: str, divisor: int, **totals: int) -> None:
    at_least(name, 1, divisor)
    for whole, total in totals.items():
        if total % divisor:
            raise ArgumentError(
                f"`{name}` is {divisor}, but there are {total} {whole}. Pass a divisor of {total}."
            )
