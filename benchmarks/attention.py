"""Deformable attention's setups, as Deformable DETR has it for two images of 800×1216."""

import itertools
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks import setups
from benchmarks.setups import Function, Setup, Size, differentiable, identity, randn

LEVELS = ((100, 152), (50, 76), (25, 38), (13, 19))
BATCH, HEADS, CHANNELS, POINTS = 2, 8, 32, 4
SPREAD = 2  # of a point around its query, in pixels of the point's level
IMAGES_AT_ONCE = 64


def attention(queries: int | None, against: str, levels: Sequence[Size] = LEVELS) -> Setup:
    """With no number of `queries`, there is one at each pixel, as in an encoder."""
    import inbounds

    tables, (value, locations, scores) = _tables(levels), _inputs(queries, levels)

    def ours(value: Tensor, *points: Tensor, backend: str = "auto") -> Tensor:
        return inbounds.ms_deform_attn(value, *tables, *points, backend=backend)

    def peers() -> dict[str, Function]:
        if against == "grid_sample":
            return {"grid_sample": partial(by_grid_sample, levels)}
        return _fused_kernels(*tables)

    inputs = (value, locations, scores.softmax(3).view(locations.shape[:-1]))
    shape = (BATCH, locations.shape[1], HEADS * CHANNELS)
    return Setup(inputs, shape, ours, peers, partial(ours, backend="reference"), batched=(0, 1, 2))


def packed_attention(queries: int | None, levels: Sequence[Size] = LEVELS) -> Setup:
    """DCNv4's form: the locations and scores are one tensor, and the softmax is included."""
    from inbounds.patching.family.dcnv4 import FlashDeformAttnFunction as Ours

    tables, (value, locations, scores) = _tables(levels), _inputs(queries, levels)

    def call(apply: Function) -> Function:
        return lambda value, packed: apply(value, *tables, packed, IMAGES_AT_ONCE, POINTS)

    def peers() -> dict[str, Function]:
        from DCNv4 import FlashDeformAttnFunction

        return {"FlashDeformAttn": call(FlashDeformAttnFunction.apply)}

    def truth(value: Tensor, packed: Tensor) -> Tensor:
        """Not the peer, which reads one of these queries from the wrong image."""
        places, logits = packed.split([2 * scores.shape[3], scores.shape[3]], 3)
        weights = logits.softmax(3).view(locations.shape[:-1])
        return by_grid_sample(levels, value, places.reshape(locations.shape), weights)

    inputs = (value, torch.cat([locations.flatten(3), scores], 3))
    shape = (BATCH, locations.shape[1], HEADS * CHANNELS)
    return Setup(inputs, shape, call(Ours.apply), peers, truth)


def by_grid_sample(
    levels: Sequence[Size], value: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    """The way of transformers, and of the projects' own fall-backs: one call for each level."""
    maps = value.permute(0, 2, 3, 1).split([height * width for height, width in levels], 3)
    grids = (2 * locations - 1).transpose(1, 2).flatten(0, 1).unbind(2)
    samples = [
        functional.grid_sample(map.reshape(-1, CHANNELS, *size), grid, align_corners=False)
        for map, size, grid in zip(maps, levels, grids, strict=True)
    ]
    weights = weights.transpose(1, 2).flatten(0, 1).flatten(2).unsqueeze(1)
    out = (torch.stack(samples, 3).flatten(3) * weights).sum(3)
    return out.view(len(value), HEADS * CHANNELS, -1).transpose(1, 2).contiguous()


def _fused_kernels(shapes: Tensor, starts: Tensor) -> dict[str, Function]:
    import MultiScaleDeformableAttention as extension
    from msda_triton import multiscale_deformable_attention

    def forward(value: Tensor, *points: Tensor) -> Tensor:
        return extension.ms_deform_attn_forward(value, shapes, starts, *points, IMAGES_AT_ONCE)

    def backward(grad: Tensor, value: Tensor, *points: Tensor) -> list[Tensor]:
        arguments = (value, shapes, starts, *points, grad, IMAGES_AT_ONCE)
        return extension.ms_deform_attn_backward(*arguments)

    def in_triton(value: Tensor, *points: Tensor) -> Tensor:
        return multiscale_deformable_attention(value, shapes, *points, "zeros", False).flatten(2)

    return {"Deformable DETR's": differentiable(forward, backward), "msda-triton": in_triton}


def _tables(levels: Sequence[Size]) -> tuple[Tensor, Tensor]:
    starts = [0, *itertools.accumulate(height * width for height, width in levels)][:-1]
    return torch.tensor(levels, device=setups.DEVICE), torch.tensor(starts, device=setups.DEVICE)


def _inputs(queries: int | None, levels: Sequence[Size]) -> tuple[Tensor, Tensor, Tensor]:
    """The values, the locations, and a score for each location."""
    pixels = torch.cat([identity(BATCH, *size).flatten(1, 2) for size in levels], 1) / 2 + 0.5
    centres = pixels if queries is None else torch.rand(BATCH, queries, 2, device=pixels.device)
    shape = (*centres.shape[:2], HEADS, len(levels), POINTS)
    offsets = randn(*shape, 2) * SPREAD / pixels.new_tensor(levels).flip(1).unsqueeze(1)
    locations = centres[:, :, None, None, None] + offsets
    return randn(*pixels.shape[:2], HEADS, CHANNELS), locations, randn(*shape).flatten(3)
