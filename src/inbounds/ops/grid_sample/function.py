"""grid_sample's public function and its argument checks."""

import warnings

import torch
from torch import Tensor

from inbounds.ops.grid_sample.reference import output_dtype, reference
from inbounds.runtime import checks
from inbounds.runtime.autocast import under_autocast
from inbounds.runtime.backends import Backend
from inbounds.runtime.dtypes import at_least_float32
from inbounds.runtime.exporting import for_onnx
from inbounds.runtime.operator import Operator
from inbounds.runtime.signature import Output, Signature


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
    *,
    backend: Backend = "auto",
) -> Tensor:
    """Sample images or volumes at the positions in a grid, as ``torch.nn.functional.grid_sample``.

    A sample with a NaN coordinate is zero and has no gradient. So has one with an infinite
    coordinate, except under ``"border"`` padding, where it is the edge's value.

    Args:
        input: (N, C, H, W) or (N, C, D, H, W), in any floating dtype and with any strides.
        grid: (N, H_out, W_out, 2) or (N, D_out, H_out, W_out, 3) positions (x, y[, z]), where -1
            and 1 are the input's two ends. It has the input's dtype, or float32 for a half input.
        mode: ``"bilinear"``, ``"nearest"`` or, for images only, ``"bicubic"``.
        padding_mode: what lies outside the input: ``"zeros"``, ``"border"`` or ``"reflection"``.
        align_corners: whether -1 and 1 are the centres of the outermost pixels, not their outer
            edges. Left out, it is False, with a warning as in PyTorch.
        backend: ``"auto"`` is Triton on a GPU where that works, and plain PyTorch elsewhere, unless
            ``INBOUNDS_BACKEND`` says otherwise. ``"triton"`` and ``"reference"`` force one of them.

    Returns:
        (N, C, H_out, W_out) or (N, C, D_out, H_out, W_out), contiguous, in the input's dtype.
    """
    checks.tensors(input=input, grid=grid)
    if align_corners is None and not torch.compiler.is_compiling():
        warnings.warn(
            "grid_sample uses align_corners=False when it is not given. Pass it explicitly.",
            stacklevel=2,
        )
    if backend == "auto" and for_onnx():  # one GridSample node
        return torch.nn.functional.grid_sample(input, grid, mode, padding_mode, bool(align_corners))
    # As PyTorch, CUDA autocast promotes to the wider dtype and CPU autocast uses float32. Only the
    # result is widened here, where PyTorch copies the whole input.
    widen = under_autocast(input) and (input.dtype != grid.dtype or not input.is_cuda)
    grid = at_least_float32(grid) if widen else grid
    return OPERATOR(backend, input, grid, mode, padding_mode, bool(align_corners), widen)


def check_arguments(
    input: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool, widen: bool
) -> list[Output]:
    checks.one_of("mode", mode, ("bilinear", "nearest", "bicubic"))
    checks.one_of("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    checks.same_device(input=input, grid=grid)
    checks.floating("input", input)
    checks.dtype("grid", grid, "input", input.dtype, or_float32=True)
    checks.dimensions("input", input, {4: "(N, C, H, W)", 5: "(N, C, D, H, W)"})
    checks.has_pixels("input", input, input.shape[2:])
    axes = input.dim() - 2
    layout = "(N, H_out, W_out, 2)" if axes == 2 else "(N, D_out, H_out, W_out, 3)"
    checks.dimensions("grid", grid, {input.dim(): layout})
    coordinates_first = grid.shape[-1] != axes and grid.shape[1] == axes
    size = grid.shape[2:] if coordinates_first else grid.shape[1:-1]
    checks.shape(
        "grid",
        grid,
        (input.shape[0], *size, axes),
        "one grid for each image of `input`, with the coordinates last. Expand or permute it",
    )
    if mode == "bicubic" and axes == 3:
        raise checks.ArgumentError(
            f"`mode` is 'bicubic', which needs images, but `input` has shape {tuple(input.shape)}. "
            "Pass 'bilinear' or 'nearest' for volumes."
        )
    return [Output((*input.shape[:2], *grid.shape[1:-1]), output_dtype(input, widen))]


OPERATOR = Operator(
    "grid_sample",
    Signature(
        differentiable=["Tensor input", "Tensor grid"],
        constants=["str mode", "str padding_mode", "bool align_corners", "bool widen"],
    ),
    check_arguments=check_arguments,
    reference=reference,
    kernels="inbounds.ops.grid_sample.kernels",
)
