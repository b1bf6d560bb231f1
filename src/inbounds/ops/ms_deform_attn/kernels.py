"""ms_deform_attn's Triton kernels. A *tap* is one of a head's points, counted over all levels."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from inbounds.kernels import bilinear
from inbounds.kernels.bilinear import add_samples, locate, sample_gradients
from inbounds.kernels.indexing import cdiv, divmod32
from inbounds.kernels.layout import aligned_contiguous
from inbounds.kernels.levels import Level, checked_table, levels_fit, load_level
from inbounds.runtime.launch import kernel, launch
from inbounds.scatter import level_rounds, levels, sorting
from inbounds.scatter.levels import LevelSamples, store_level_sample
from inbounds.scatter.methods import batch_in_parts, method_for_levels
from inbounds.scatter.samples import store_arguments


def forward(out: Tensor, value: Tensor, *arguments: Any) -> None:
    shared = _shared_arguments(value, *arguments)
    batch, _, heads, channels = value.shape
    block = bilinear.block_shape(value, channels, backward=False)
    blocks = cdiv(out.shape[1] * heads, block["BLOCK_SIZE"])
    launch(
        attention_forward_kernel,
        batch * blocks * cdiv(channels, block["BLOCK_CHANNELS"]),
        out_ptr=out,
        **shared,
        **block,
    )


def backward(
    gradients: Sequence[Tensor | None],
    grad_out: Tensor,
    value: Tensor,
    locations: Tensor,
    weights: Tensor,
    *tables: Any,
) -> None:
    tensors = (grad_out, value, locations, weights, *gradients)
    for part in batch_in_parts(math.prod(weights.shape[1:]), *tensors):
        _backward(part[4:], *part[:4], *tables)


def _backward(
    gradients: Sequence[Tensor | None], grad_out: Tensor, value: Tensor, *arguments: Any
) -> None:
    grad_value, grad_locations, grad_weights = gradients
    shared = _shared_arguments(value, *arguments)
    grad_out = aligned_contiguous(grad_out)
    batch, pixels, heads, channels = value.shape
    count = grad_out.shape[1] * shared["TAPS"]
    ends = shared["LEVEL_ENDS"]
    most_taps = max(end - begin for begin, end in itertools.pairwise((0, *ends)))
    is_sorted = method_for_levels(grad_out.shape[1] * most_taps) == "sorting"

    samples = None
    if grad_value is not None:
        shape = (batch, heads, count)
        samples = LevelSamples.empty(
            value, shape, (1, pixels), weighted=True, repeat=shared["TAPS"]
        )
        samples = sorting.with_tickets(samples) if is_sorted else samples

    block = bilinear.block_shape(value, channels, backward=True)
    launch(
        attention_backward_kernel,
        batch * heads * cdiv(count, block["BLOCK_SIZE"]),
        any_alignment=("locations_ptr", "weights_ptr", "grad_locations_ptr", "grad_weights_ptr"),
        grad_locations_ptr=grad_locations,
        grad_weights_ptr=grad_weights,
        **store_arguments(samples),
        grad_out_ptr=grad_out,
        **shared,
        **block,
    )
    if samples is None or grad_value is None:
        return
    if is_sorted:
        levels.write_sums(grad_value.flatten(2), samples, grad_out, shared["table_ptr"])
    else:
        level_rounds.write_sums(grad_value.flatten(2), samples, grad_out, shared["table_ptr"], ends)


def _shared_arguments(
    value: Tensor,
    locations: Tensor,
    weights: Tensor,
    shapes: Tensor,
    starts: Tensor,
    points_per_level: Sequence[int],
) -> dict[str, Any]:
    """The arguments that both kernels take."""
    counts = points_per_level or [int(locations.shape[4])] * int(shapes.shape[0])
    ends = tuple(itertools.accumulate(counts))
    return {
        "value_ptr": aligned_contiguous(value),
        "locations_ptr": locations.contiguous(),
        "weights_ptr": weights.contiguous(),
        "table_ptr": checked_table(shapes, starts, value.shape[1]),
        "pixels": value.shape[1],
        "queries": locations.shape[1],
        "LEVELS": len(ends),
        "LEVEL_ENDS": ends,
        "TAPS": ends[-1],
        "HEADS": value.shape[2],
    }


@triton.jit
def _level_of(tap: tl.tensor, LEVEL_ENDS: tl.constexpr, LEVELS: tl.constexpr) -> tl.tensor:
    tap = tl.cast(tap, tl.int32)
    number = tl.zeros_like(tap)
    for earlier in tl.static_range(LEVELS - 1):
        number += (tap >= LEVEL_ENDS[earlier]).to(tl.int32)
    return number


@triton.jit
def _load_tap(
    locations_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    index: tl.tensor,
    mask: tl.tensor,
    level: Level,
    FLOAT: tl.constexpr,
) -> tl.tuple:
    """The location and weight of each of a block of taps."""
    x = tl.load(locations_ptr + 2 * index, mask, other=0.0).to(FLOAT) * level.width.to(FLOAT)
    y = tl.load(locations_ptr + 2 * index + 1, mask, other=0.0).to(FLOAT) * level.height.to(FLOAT)
    weight = tl.load(weights_ptr + index, mask, other=0.0).to(FLOAT)

    corner = tl.zeros(index.shape, tl.int32)
    mask &= (level.height > 0) & (level.width > 0)
    at = locate(corner, corner, x - 0.5, y - 0.5, mask, level.height, level.width, OPEN_BELOW=True)
    return at, weight


@kernel
def attention_forward_kernel(
    out_ptr: tl.tensor,
    value_ptr: tl.tensor,
    locations_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    table_ptr: tl.tensor,
    pixels: tl.int64,
    queries: tl.int64,
    LEVELS: tl.constexpr,
    LEVEL_ENDS: tl.constexpr,
    TAPS: tl.constexpr,
    HEADS: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    FLOAT: tl.constexpr,
) -> None:
    """A block covers (query, head) of one image."""
    CHANNEL_BLOCKS: tl.constexpr = (CHANNELS + BLOCK_CHANNELS - 1) // BLOCK_CHANNELS
    PIXEL_STRIDE: tl.constexpr = HEADS * CHANNELS
    rest, channel_block = divmod32(tl.program_id(0), CHANNEL_BLOCKS)
    image, block = divmod32(rest, tl.cdiv(queries * HEADS, BLOCK_SIZE))
    row = block * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask = row < queries * HEADS
    plane_ptr = value_ptr + image * pixels * PIXEL_STRIDE + row % HEADS * CHANNELS
    row += image * queries * HEADS
    channel = channel_block.to(tl.int32) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)

    total = tl.zeros((BLOCK_SIZE, BLOCK_CHANNELS), FLOAT)
    for tap in tl.range(TAPS, loop_unroll_factor=4):
        level = load_level(table_ptr, _level_of(tap, LEVEL_ENDS, LEVELS))
        at, weight = _load_tap(locations_ptr, weights_ptr, row * TAPS + tap, mask, level, FLOAT)
        level_ptr = plane_ptr + level.start * PIXEL_STRIDE
        total = add_samples(
            total, level_ptr, at, weight, channel, level.height, level.width, CHANNELS, PIXEL_STRIDE
        )

    out_offset = (row * CHANNELS)[:, None] + channel[None, :]
    total = tl.where(levels_fit(table_ptr), total, float("nan"))
    tl.store(out_ptr + out_offset, total, mask[:, None] & (channel < CHANNELS)[None, :])


@kernel
def attention_backward_kernel(
    grad_locations_ptr: tl.tensor,
    grad_weights_ptr: tl.tensor,
    keys_ptr: tl.tensor,
    records_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    tickets_ptr: tl.tensor,
    grad_out_ptr: tl.tensor,
    value_ptr: tl.tensor,
    locations_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    table_ptr: tl.tensor,
    pixels: tl.int64,
    queries: tl.int64,
    LEVELS: tl.constexpr,
    LEVEL_ENDS: tl.constexpr,
    TAPS: tl.constexpr,
    HEADS: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    FLOAT: tl.constexpr,
) -> None:
    """A block covers (query, tap) of one head. Outputs that are None are skipped."""
    rest, head = divmod32(tl.program_id(0), HEADS)
    image, block = divmod32(rest, tl.cdiv(queries * TAPS, BLOCK_SIZE))
    sample = block * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask, tap = sample < queries * TAPS, sample % TAPS
    row = (image * queries + sample // TAPS) * HEADS + head
    index = row * TAPS + tap

    level = load_level(table_ptr, _level_of(tap, LEVEL_ENDS, LEVELS))
    at, weight = _load_tap(locations_ptr, weights_ptr, index, mask, level, FLOAT)

    if keys_ptr is not None:
        plane = image * HEADS + head
        store_level_sample(
            keys_ptr,
            records_ptr,
            lengths_ptr,
            tickets_ptr,
            plane,
            plane * queries * TAPS + sample,
            mask,
            at,
            weight,
            level,
            pixels,
        )

    if grad_locations_ptr is not None or grad_weights_ptr is not None:
        grad_x, grad_y, grad_weight = sample_gradients(
            grad_out_ptr=grad_out_ptr + row * CHANNELS,
            image_ptr=value_ptr + ((image * pixels + level.start) * HEADS + head) * CHANNELS,
            at=at,
            weight=weight,
            height=level.height,
            width=level.width,
            CHANNELS=CHANNELS,
            PIXEL_STRIDE=HEADS * CHANNELS,
            BLOCK_CHANNELS=BLOCK_CHANNELS,
        )
        if grad_locations_ptr is not None:
            tl.store(grad_locations_ptr + 2 * index, grad_x * level.width.to(FLOAT), mask)
            tl.store(grad_locations_ptr + 2 * index + 1, grad_y * level.height.to(FLOAT), mask)
        if grad_weights_ptr is not None:
            tl.store(grad_weights_ptr + index, grad_weight, mask)
