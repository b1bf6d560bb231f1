"""An operator's inputs, with our function and its peers. `attention` and `grids` have more.

Nothing is built, and no library but torch is imported, until a case runs: workers are forked from
a process that has imported this, and each must find CUDA and Triton untouched.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

DEVICE = "cuda"
LIBRARIES = ("inbounds", "triton", "torchvision", "DCNv4", "DCNv3", "ash")

Function = Callable[..., Any]
Size = tuple[int, int]


@dataclass(frozen=True)
class Setup:
    inputs: tuple[Tensor, ...]
    output_shape: tuple[int, ...] | None  # None if it gives several tensors, and no gradient
    ours: Function
    peers: Callable[[], dict[str, Function]]  # raises ImportError if the library is absent
    truth: Function | None = None  # what ours is checked against, if not the first peer
    batched: tuple[int, ...] = (0, 1)  # the inputs that grow with the batch
    peer_inputs: tuple[Tensor, ...] | None = None  # if they are not ours


def randn(*shape: int) -> Tensor:
    return torch.randn(shape, device=DEVICE)


def identity(batch: int, *size: int) -> Tensor:
    axes = [torch.linspace(-1, 1, length, device=DEVICE) for length in size]
    grid = torch.stack(torch.meshgrid(*axes, indexing="ij")[::-1], -1)
    return grid.expand(batch, *grid.shape)


def smooth(batch: int, *size: int, pixels: float) -> Tensor:
    """The identity plus a flow with this standard deviation at knots 32 pixels apart."""
    knots = randn(batch, len(size), *(length // 32 + 1 for length in size)) * pixels
    mode = "bilinear" if len(size) == 2 else "trilinear"
    flow = functional.interpolate(knots, size, mode=mode, align_corners=True).movedim(1, -1)
    per_pixel = 2 / (torch.tensor(size[::-1], device=DEVICE) - 1)
    return (identity(batch, *size) + flow * per_pixel).contiguous()


def uniform(batch: int, *size: int) -> Tensor:
    return torch.rand((batch, *size, len(size)), device=DEVICE) * 2 - 1


def one_spot(batch: int, *size: int) -> Tensor:
    return torch.full((batch, *size, len(size)), 0.1, device=DEVICE)


def windows(batch: int, height: int, width: int) -> Tensor:
    reach = torch.tensor([8 / (width - 1), 8 / (height - 1)], device=DEVICE)
    return uniform(batch, 1, 1) + identity(1, 9, 9) * reach


def grid_sample(
    shape: tuple[int, ...],
    make_grid: Callable[..., Tensor],
    mode: str = "bilinear",
) -> Setup:
    """`make_grid` is given the batch and the size of an image."""
    import inbounds

    sampler = torch.grid_sampler_2d if len(shape) == 4 else torch.grid_sampler_3d
    mode_number = ("bilinear", "nearest", "bicubic").index(mode)

    def native(input: Tensor, grid: Tensor) -> Tensor:
        return sampler(input, grid, mode_number, 0, True)

    peers: dict[str, Function] = {"native": native}
    if len(shape) == 4 and mode == "bilinear" and DEVICE == "cuda":
        peers["cuDNN"] = torch.cudnn_grid_sampler
    ours = partial(inbounds.grid_sample, mode=mode, align_corners=True)
    input, grid = randn(*shape), make_grid(shape[0], *shape[2:])
    return Setup((input, grid), (*shape[:2], *grid.shape[1:-1]), ours, lambda: peers)


def warp(shape: tuple[int, ...], mode: str = "bilinear", pixels: float = 4) -> Setup:
    return grid_sample(shape, partial(smooth, pixels=pixels), mode)


def points(shape: tuple[int, ...], count: tuple[int, ...]) -> Setup:
    """A grid of shape `count` for each image, uniformly random."""
    return grid_sample(shape, lambda batch, *_: uniform(batch, *count))


def deform(shape: tuple[int, int, int, int], groups: int = 1, offset_groups: int = 1) -> Setup:
    import inbounds

    batch, channels, height, width = shape
    inputs = (
        randn(*shape),
        randn(batch, 18 * offset_groups, height, width) * 2,
        randn(channels, channels // groups, 3, 3) / (9 * channels / groups) ** 0.5,
        randn(channels),
        randn(batch, 9 * offset_groups, height, width).sigmoid(),
    )

    def call(function: Function) -> Function:
        return lambda *tensors: function(*tensors[:4], padding=1, mask=tensors[4])

    def peers() -> dict[str, Function]:
        from torchvision.ops import deform_conv2d

        return {"torchvision": call(deform_conv2d)}

    return Setup(inputs, shape, call(inbounds.deform_conv2d), peers, batched=(0, 1, 4))


def dcnv4(shape: tuple[int, int, int, int], groups: int) -> Setup:
    import inbounds

    entries = torch.cat([randn(*shape[:3], groups, 18) * 2, randn(*shape[:3], groups, 9)], -1)
    offset_mask = functional.pad(entries.flatten(3), (0, -27 * groups % 8))
    options = (3, 3, 1, 1, 1, 1, 1, 1, groups, shape[3] // groups, 1.0, 256, 0)

    def peers() -> dict[str, Function]:
        from DCNv4 import DCNv4Function

        return {"DCNv4": lambda *tensors: DCNv4Function.apply(*tensors, *options)}

    # The library itself is wrong on some of these shapes, as its chapter shows.
    ours = partial(inbounds.dcnv4, groups=groups)
    truth = partial(ours, backend="reference")
    return Setup((randn(*shape), offset_mask), shape, ours, peers, truth)


def dcnv3(shape: tuple[int, int, int, int], groups: int) -> Setup:
    import inbounds

    offset = randn(*shape[:3], groups * 18) * 2
    mask = randn(*shape[:3], groups, 9).softmax(-1).flatten(3)
    window = (3, 3, 1, 1, 1, 1, 1, 1, groups, shape[3] // groups, 1.0)

    def peers() -> dict[str, Function]:
        import DCNv3

        return {
            "DCNv3": differentiable(
                lambda *tensors: DCNv3.dcnv3_forward(*tensors, *window, 256, 0),
                lambda grad, *tensors: DCNv3.dcnv3_backward(*tensors, *window, grad, 256, 0),
            )
        }

    ours = partial(inbounds.dcnv3, groups=groups)
    truth = partial(ours, backend="reference")
    return Setup((randn(*shape), offset, mask), shape, ours, peers, truth, batched=(0, 1, 2))


def differentiable(forward: Function, backward: Function) -> Function:
    """An extension's two entry points, joined as the projects that use it join them."""

    class Joined(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *tensors: Tensor) -> Tensor:
            ctx.save_for_backward(*tensors)
            return forward(*tensors)

        @staticmethod
        def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
            return tuple(backward(grad, *ctx.saved_tensors))

    return Joined.apply


def resized(build: Callable[..., Setup], batch: int, channels: int, size: Size) -> Setup:
    return build((batch, channels, *size))
