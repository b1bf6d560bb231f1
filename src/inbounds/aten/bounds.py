"""Checks in front of operators whose own kernels would read wherever an index points."""

import functools
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from inbounds._base.errors import ArgumentError
from inbounds._compat.operators import assert_on_device
from inbounds.runtime.backends import has_kernels


def check_labels(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Sequence[int],
    target_lengths: Sequence[int],
    *options: Any,
) -> None:
    """PyTorch's own call waits for the GPU too, so the labels are checked on the host."""
    labels = _labels_in_use(targets.cpu(), target_lengths)
    if log_probs.dim() == 3 and labels.numel():
        for label in map(int, labels.aminmax()):
            if not 0 <= label < log_probs.shape[2]:
                raise ArgumentError(
                    f"`targets` holds the label {label}, but `log_probs` has {log_probs.shape[2]} "
                    "classes. Check the vocabulary's size, and that `target_lengths` leaves the "
                    "padding out."
                )


def _labels_in_use(targets: Tensor, lengths: Sequence[int]) -> Tensor:
    if targets.dim() == 2 and len(targets) == len(lengths):
        positions = torch.arange(targets.shape[1], device="cpu")
        return targets * (positions < torch.tensor(lengths, device="cpu").unsqueeze(1))
    return targets.flatten()[: sum(lengths)]


def _check_boxes_without_triton(rois: Tensor, input: Tensor) -> None:
    image = rois.select(1, 0)
    assert_on_device(
        ((image > -1) & (image < len(input))).all(),
        "a box's first column is out of bounds: it must be an image of the batch",
    )


@functools.cache
def _boxes_check(with_triton: bool) -> Callable[[Tensor, Tensor], None]:
    if with_triton:
        return pkgutil.resolve_name("inbounds.aten.boxes:check_boxes")
    return _check_boxes_without_triton


def check_boxes(input: Tensor, rois: Tensor, *options: Any) -> None:
    """Tensors of the wrong shape or on the wrong device are left for torchvision to refuse."""
    are_boxes = rois.dim() == 2 and rois.shape[1] == 5 and rois.numel()
    if are_boxes and input.dim() == 4 and rois.device == input.device:
        _boxes_check(has_kernels(input))(rois, input)
