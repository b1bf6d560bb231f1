"""The way back to the plain operators, where Python code leaves it in deterministic mode.

PyTorch and torchvision then call slow stand-ins, because the plain operator's backward pass drifts.
With that pass replaced, the plain operator is the better choice.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from inbounds._compat.dispatch import has_no_mode_or_subclass, is_tracers_tensor
from inbounds.runtime.backends import has_kernels

_LINEAR = {3: "upsample_linear1d", 4: "upsample_bilinear2d", 5: "upsample_trilinear3d"}


def is_plain(a: Tensor, *options: Any, **named: Any) -> bool:
    """The compiler uses the same stand-ins to take the plain operators apart. It must get them."""
    return not torch.compiler.is_compiling() and has_no_mode_or_subclass((a,)) and has_kernels(a)


def can_resize(input: Tensor, *options: Any) -> bool:
    is_known = has_no_mode_or_subclass((input,)) or is_tracers_tensor(input)
    return is_known and input.is_floating_point() and has_kernels(input)


def resize(
    input: Tensor,
    output_size: Sequence[int] | None,
    align_corners: bool,
    scale_factors: Sequence[float] | None,
) -> Tensor:
    if output_size is None:
        output_size = [
            length * int(scale) if scale == int(scale) else torch.sym_int(length * scale)
            for length, scale in zip(input.shape[2:], scale_factors or (), strict=True)
        ]
    if is_tracers_tensor(input):
        return _Resize.apply(input, output_size, align_corners, scale_factors or ())
    operator = getattr(torch.ops.aten, _LINEAR[input.dim()]).default
    return operator(input, output_size, align_corners, *scale_factors or ())


class _Resize(torch.autograd.Function):
    """Keeps the backward operator in a compiled graph, which would otherwise sort and scatter."""

    @staticmethod
    def forward(
        context: Any, input: Tensor, size: Sequence[int], align: bool, scales: Sequence[float]
    ) -> Tensor:
        context.arguments = (size, input.shape, align, *scales)
        return getattr(torch.ops.aten, _LINEAR[input.dim()]).default(input, size, align, *scales)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        operator = getattr(torch.ops.aten, f"{_LINEAR[grad.dim()]}_backward").default
        return operator(grad.contiguous(), *context.arguments), None, None, None


def replication_pad(a: Tensor, padding: Sequence[int]) -> Tensor:
    return torch.ops.aten.pad(a, padding, "replicate")


def max_pool3d_with_indices(
    self: Tensor,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> tuple[Tensor, Tensor]:
    options = (kernel_size, stride, padding, dilation, ceil_mode)
    return torch.ops.aten.max_pool3d_with_indices(self, *options)


def can_align(input: Tensor, boxes: Any, *options: Any) -> bool:
    """Boxes of the wrong shape go to torchvision, which says so.

    Its stand-in is avoided without Triton too, because it is wrong for boxes that leave the image.
    """
    tensors, columns = (boxes, 4) if isinstance(boxes, (list, tuple)) else ([boxes], 5)
    are_boxes = all(
        isinstance(t, Tensor) and t.dim() == 2 and t.shape[1] == columns for t in tensors
    )
    return are_boxes and input.is_cuda


def roi_align(
    input: Tensor,
    boxes: Any,
    output_size: Any,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    if not isinstance(boxes, Tensor):
        images = [torch.full_like(some[:, :1], image) for image, some in enumerate(boxes)]
        boxes = torch.cat([torch.cat(images), torch.cat(list(boxes))], 1)
    down, across = output_size if isinstance(output_size, Sequence) else (output_size, output_size)
    options = (spatial_scale, down, across, sampling_ratio, aligned)
    return torch.ops.torchvision.roi_align(input, boxes, *options)
