"""The backward pass of torchvision's four region-of-interest operators.

A program owns a small *tile* of one image's gradient. A table of bits says which boxes reach each
row of tiles, and which reach each column. The program goes through the boxes that reach both, in
order, and each of its pixels gathers from the few *bins* of the box that lie near it.

In a position-sensitive operator a channel belongs to one bin. The table then has a *part* for each
row of bins and for each column, so that a program meets only the boxes whose bin reaches it.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from inbounds.kernels.floats import accumulator, float_bits, from_bits
from inbounds.kernels.indexing import cdiv, divmod32
from inbounds.runtime import checks
from inbounds.runtime.launch import kernel, launch
from inbounds.runtime.plans.cache import PlanCache

TILE_HEIGHT, TILE_WIDTH = tl.constexpr(4), tl.constexpr(8)  # one warp
WORD = tl.constexpr(32)  # boxes in an entry of the table
NO_BOX = tl.constexpr(32 * 32)
REACH = tl.constexpr(1.001)  # pixels from a bin, with room for rounding
BLOCK_CHANNELS = 16


class Options(NamedTuple):
    kind: str  # "align", "max" or "mean"
    bins_down: int
    bins_across: int
    samples: int = 0  # along each side of a bin. At 0, about one for each pixel
    aligned: bool = False
    position_sensitive: bool = False  # each bin has channels of its own


def roi_align_backward(
    grad: Tensor, rois: Tensor, scale: float, down: int, across: int, *rest: int
) -> Tensor:
    *shape, samples, aligned = rest
    options = Options("align", down, across, max(samples, 0), bool(aligned))
    return _backward(grad, rois, None, shape, scale, options)


def roi_pool_backward(
    grad: Tensor, rois: Tensor, argmax: Tensor, scale: float, down: int, across: int, *shape: int
) -> Tensor:
    return _backward(grad, rois, argmax, list(shape), scale, Options("max", down, across))


def ps_roi_align_backward(
    grad: Tensor, rois: Tensor, channels: Tensor, scale: float, down: int, across: int, *rest: int
) -> Tensor:
    samples, *shape = rest
    options = Options("align", down, across, max(samples, 0), True, position_sensitive=True)
    return _backward(grad, rois, None, shape, scale, options)


def ps_roi_pool_backward(
    grad: Tensor, rois: Tensor, channels: Tensor, scale: float, down: int, across: int, *shape: int
) -> Tensor:
    options = Options("mean", down, across, position_sensitive=True)
    return _backward(grad, rois, None, list(shape), scale, options)


def _backward(
    grad: Tensor,
    rois: Tensor,
    argmax: Tensor | None,
    shape: list[int],
    scale: float,
    options: Options,
) -> Tensor:
    if grad.numel() == 0 or 0 in shape:
        return grad.new_zeros(shape)
    input = grad.as_strided(shape, (0, 0, 0, 0))  # only for its shape
    return _GRADIENT((grad, rois, argmax, input), (scale, options))[0]


def _gradient(
    grad: Tensor, rois: Tensor, argmax: Tensor | None, input: Tensor, scale: float, options: Options
) -> tuple[Tensor]:
    batch, channels, height, width = input.shape
    boxes, bins = rois.shape[0], (options.bins_down, options.bins_across)
    groups = bins[0] * bins[1] if options.position_sensitive else 1
    checks.same_device(grad=grad, rois=rois, argmax=argmax)
    checks.floating("grad", grad)
    checks.divides("output_size", groups, channels=channels)
    checks.shape("rois", rois, (boxes, 5), "each box is (image, x1, y1, x2, y2)")
    for name, tensor in (("grad", grad), ("argmax", argmax)):
        if tensor is not None:
            checks.shape(name, tensor, (boxes, channels // groups, *bins), "that is the output's")

    rows, columns = cdiv(height, TILE_HEIGHT.value), cdiv(width, TILE_WIDTH.value)
    words = cdiv(boxes, WORD.value)
    row_parts, column_parts = bins if options.position_sensitive else (1, 1)
    lines = row_parts * batch * rows + column_parts * columns
    table = grad.new_empty((lines, words), dtype=torch.int32)
    shared: dict[str, Any] = {
        "any_alignment": ("rois_ptr",),
        "table_ptr": table,
        "rois_ptr": rois.contiguous(),
        "boxes": boxes,
        "batch": batch,
        "height": height,
        "width": width,
        "scale_bits": float_bits(scale),
        "OPTIONS": options,
        "ROW_PARTS": row_parts,
        "COLUMN_PARTS": column_parts,
        "FLOAT": accumulator(grad.dtype),
    }
    launch(boxes_by_tile_kernel, cdiv(lines, 32) * words, **shared)

    out = grad.new_empty(input.shape)
    launch(
        roi_backward_kernel,
        batch * rows * columns * groups * cdiv(channels // groups, BLOCK_CHANNELS),
        num_warps=1,
        max_registers=128,
        **shared,
        out_ptr=out,
        grad_ptr=grad.contiguous(),
        argmax_ptr=None if argmax is None else argmax.contiguous(),
        CHANNELS=channels // groups,
        BLOCK_CHANNELS=BLOCK_CHANNELS,
    )
    return (out,)


_GRADIENT = PlanCache(_gradient, ("grad", "rois", "argmax", "input"))


@triton.jit
def _rounded(value: tl.tensor) -> tl.tensor:
    """As C's `round`: halves go away from zero."""
    whole = tl.floor(tl.abs(value))
    whole += (tl.abs(value) - whole >= 0.5).to(value.dtype)
    return tl.where(value < 0, -whole, whole)


@triton.jit
def _side(
    low_ptr: tl.tensor, scale_bits: tl.tensor, OPTIONS: tl.constexpr, FLOAT: tl.constexpr
) -> tl.tuple:
    """A box's start and extent along one axis, in pixels, by each operator's own convention."""
    scale = from_bits(scale_bits, FLOAT)
    start, end = tl.load(low_ptr).to(FLOAT) * scale, tl.load(low_ptr + 2).to(FLOAT) * scale
    if OPTIONS.kind != "align":
        start, end = _rounded(start), _rounded(end) + (1 if OPTIONS.kind == "max" else 0)
    if OPTIONS.aligned:
        start, end = start - 0.5, end - 0.5
    return start, end - start if OPTIONS.aligned else tl.maximum(end - start, 1.0)


@kernel
def boxes_by_tile_kernel(
    table_ptr: tl.tensor,
    rois_ptr: tl.tensor,
    boxes: tl.int64,
    batch: tl.int64,
    height: tl.int64,
    width: tl.int64,
    scale_bits: tl.int64,
    OPTIONS: tl.constexpr,
    ROW_PARTS: tl.constexpr,
    COLUMN_PARTS: tl.constexpr,
    FLOAT: tl.constexpr,
) -> None:
    """The table's lines are (image, row of tiles, part), and then (column of tiles, part)."""
    rows, words = tl.cdiv(height, TILE_HEIGHT), tl.cdiv(boxes, WORD)
    row_lines = batch * rows * ROW_PARTS
    block, word = divmod32(tl.program_id(0), words)
    line, bit = block * 32 + tl.arange(0, 32)[:, None], tl.arange(0, WORD)[None, :]
    box = word * WORD + bit
    box_ptr = rois_ptr + tl.minimum(box, boxes - 1) * 5
    is_row = line < row_lines
    rest, parts = (
        tl.where(is_row, line, line - row_lines),
        tl.where(is_row, ROW_PARTS, COLUMN_PARTS),
    )
    tile, part = rest // parts, rest % parts

    start, extent = _side(box_ptr + tl.where(is_row, 2, 1), scale_bits, OPTIONS, FLOAT)
    extent /= parts.to(FLOAT)
    start += part.to(FLOAT) * extent
    first = tl.where(is_row, tile % rows * TILE_HEIGHT, tile * TILE_WIDTH)
    last = first + tl.where(is_row, TILE_HEIGHT, TILE_WIDTH) - 1
    reaches = tl.minimum(start, start + extent) <= last.to(FLOAT) + REACH
    reaches &= tl.maximum(start, start + extent) >= first.to(FLOAT) - REACH
    reaches &= (box < boxes) & (~is_row | (tl.load(box_ptr).to(tl.int64) == tile // rows))

    bits = tl.sum(reaches.to(tl.int32) << bit, 1, keep_dims=True)
    lines = row_lines + tl.cdiv(width, TILE_WIDTH) * COLUMN_PARTS
    tl.store(table_ptr + line * words + word, bits, line < lines)


@triton.jit
def _bin_size(extent: tl.tensor, BINS: tl.constexpr) -> tl.tensor:
    bins = tl.zeros_like(extent) + BINS
    return tl.math.div_rn(extent, bins) if extent.dtype == tl.float32 else extent / bins


@triton.jit
def _bins_near(
    pixel: tl.tensor, start: tl.tensor, size: tl.tensor, BINS: tl.constexpr, OPTIONS: tl.constexpr
) -> tl.tuple:
    """The first bin that may have read a pixel, and how many may. A box may be inside out."""
    # Interpolation reaches a pixel from both sides, and a pooling bin must overlap it.
    BEFORE: tl.constexpr = REACH if OPTIONS.kind == "align" else REACH - 1
    per_pixel = 1 / tl.where(tl.abs(size) < 1e-20, 1e-20, size)
    one, other = (pixel - start - BEFORE) * per_pixel, (pixel - start + REACH) * per_pixel
    first = tl.minimum(tl.maximum(tl.floor(tl.minimum(one, other)), 0.0), BINS)
    end = tl.minimum(tl.maximum(tl.floor(tl.maximum(one, other)) + 1, 0.0), BINS)
    return first.to(tl.int32), (end - first).to(tl.int32)


@triton.jit
def _weight(
    pixel: tl.tensor,
    bin: tl.tensor,
    start: tl.tensor,
    size: tl.tensor,
    length: tl.tensor,
    OPTIONS: tl.constexpr,
) -> tl.tensor:
    """How much of a bin's value came from a pixel, along one axis."""
    at, edge = bin.to(pixel.dtype), length.to(pixel.dtype)
    weight = tl.zeros_like(pixel)
    if OPTIONS.kind == "max":
        weight += 1
    elif OPTIONS.kind == "mean":
        first = tl.minimum(tl.maximum(tl.floor(at * size) + start, 0.0), edge)
        end = tl.minimum(tl.maximum(tl.ceil((at + 1) * size) + start, 0.0), edge)
        weight = tl.where((pixel >= first) & (pixel < end), 1 / tl.maximum(end - first, 1.0), 0.0)
    else:
        samples = OPTIONS.samples if OPTIONS.samples > 0 else tl.ceil(size).to(tl.int32)
        share = 1 / tl.maximum(tl.zeros_like(size) + samples, 1.0)
        for sample in range(samples):
            position = start + at * size + (tl.zeros_like(size) + sample + 0.5) * size * share
            distance = tl.abs(tl.minimum(tl.maximum(position, 0.0), edge - 1) - pixel)
            is_near = (position >= -1) & (position <= edge) & (distance < 1)
            weight += tl.where(is_near, (1 - distance) * share, 0.0)
    return weight


@triton.jit
def _first_box(bits: tl.tensor) -> tl.tensor:
    """The lowest bit that is set in a run of words, or NO_BOX. A float's exponent finds it."""
    lowest = (bits & (0 - bits)).to(tl.float32).to(tl.int32, bitcast=True)
    box = tl.arange(0, 32) * WORD + ((lowest >> 23) & 0xFF) - 127
    return tl.min(tl.where(bits != 0, box, NO_BOX))


@kernel
def roi_backward_kernel(
    out_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    argmax_ptr: tl.tensor,
    table_ptr: tl.tensor,
    rois_ptr: tl.tensor,
    boxes: tl.int64,
    batch: tl.int64,
    height: tl.int64,
    width: tl.int64,
    scale_bits: tl.int64,
    OPTIONS: tl.constexpr,
    ROW_PARTS: tl.constexpr,
    COLUMN_PARTS: tl.constexpr,
    FLOAT: tl.constexpr,
    CHANNELS: tl.constexpr,  # of the output
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    GROUPS: tl.constexpr = ROW_PARTS * COLUMN_PARTS  # input channels for each of the output's
    DOWN: tl.constexpr = OPTIONS.bins_down
    ACROSS: tl.constexpr = OPTIONS.bins_across
    rows, words = tl.cdiv(height, TILE_HEIGHT), tl.cdiv(boxes, WORD)
    rest, column = divmod32(tl.program_id(0), tl.cdiv(width, TILE_WIDTH))
    rest, row = divmod32(rest, rows)
    rest, group = rest // GROUPS, rest % GROUPS
    BLOCKS: tl.constexpr = (CHANNELS + BLOCK_CHANNELS - 1) // BLOCK_CHANNELS
    image, channel_block = rest // BLOCKS, rest % BLOCKS
    first_channel, lane = channel_block * BLOCK_CHANNELS, tl.arange(0, 32)
    y, x = row * TILE_HEIGHT + lane // TILE_WIDTH, column * TILE_WIDTH + lane % TILE_WIDTH
    inside, pixel = (y < height) & (x < width), y * width + x
    y, x = y.to(FLOAT), x.to(FLOAT)

    row_line = (image * rows + row) * ROW_PARTS + group // COLUMN_PARTS
    column_line = batch * rows * ROW_PARTS + column * COLUMN_PARTS + group % COLUMN_PARTS

    sums = (tl.zeros((32,), FLOAT),) * BLOCK_CHANNELS
    for first_word in range(0, words, 32):
        word = first_word + lane
        bits = tl.load(table_ptr + row_line * words + word, word < words, other=0)
        bits &= tl.load(table_ptr + column_line * words + word, word < words, other=0)
        found = _first_box(bits)
        while found < NO_BOX:
            box = found.to(tl.int64) + first_word * WORD
            left, extent_x = _side(rois_ptr + box * 5 + 1, scale_bits, OPTIONS, FLOAT)
            top, extent_y = _side(rois_ptr + box * 5 + 2, scale_bits, OPTIONS, FLOAT)
            bin_width, bin_height = _bin_size(extent_x, ACROSS), _bin_size(extent_y, DOWN)
            if OPTIONS.position_sensitive:
                one = tl.full((32,), 1, tl.int32)
                y_first, y_count = one * (group // ACROSS).to(tl.int32), one
                x_first, x_count = one * (group % ACROSS).to(tl.int32), one
            else:
                y_first, y_count = _bins_near(y, top, bin_height, DOWN, OPTIONS)
                x_first, x_count = _bins_near(x, left, bin_width, ACROSS, OPTIONS)

            first_bin = (box * CHANNELS + first_channel) * (DOWN * ACROSS)
            x_steps = tl.max(x_count)
            for y_step in range(tl.max(y_count)):
                y_weight = _weight(y, y_first + y_step, top, bin_height, height, OPTIONS)
                for x_step in range(x_steps):
                    x_weight = _weight(x, x_first + x_step, left, bin_width, width, OPTIONS)
                    weight = y_weight * x_weight
                    is_tap = (weight != 0) & (y_step < y_count) & (x_step < x_count)
                    bin = first_bin + ((y_first + y_step) * ACROSS + x_first + x_step)

                    new_sums: tl.tuple = ()
                    for c in tl.static_range(BLOCK_CHANNELS):
                        mask = is_tap
                        if CHANNELS % BLOCK_CHANNELS != 0:
                            mask &= first_channel + c < CHANNELS
                        if argmax_ptr is not None:
                            chosen = tl.load(argmax_ptr + bin + c * DOWN * ACROSS, mask, other=-1)
                            mask = chosen == pixel
                        value = tl.load(grad_ptr + bin + c * DOWN * ACROSS, mask, other=0.0)
                        new_sums += (tl.fma(weight, value.to(FLOAT), sums[c]),)
                    sums = new_sums

            bits = tl.where(lane == found // WORD, bits & (bits - 1), bits)
            found = _first_box(bits)

    for c in tl.static_range(BLOCK_CHANNELS):
        plane = (image * CHANNELS + first_channel + c) * GROUPS + group
        mask = inside & (first_channel + c < CHANNELS)
        tl.store(out_ptr + plane * height * width + pixel, sums[c], mask)
