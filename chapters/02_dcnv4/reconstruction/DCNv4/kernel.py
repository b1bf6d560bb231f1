"""The reconstruction's kernel, in Triton. The two mistakes are marked."""

import triton
import triton.language as tl


@triton.jit
def sample(
    value_ptr: tl.tensor,
    offset_mask_ptr: tl.tensor,
    out_ptr: tl.tensor,  # going backward, this is the output's gradient
    grad_value_ptr: tl.tensor,
    grad_offset_mask_ptr: tl.tensor,
    height: tl.int32,
    width: tl.int32,
    row_length: tl.int32,
    block_pixels: tl.int32,
    CHANNELS: tl.constexpr,
    GROUP_WIDTH: tl.constexpr,
    D_STRIDE: tl.constexpr,
    LANES: tl.constexpr,  # block_pixels, rounded up to a power of two
    BACKWARD: tl.constexpr,
) -> None:
    """One copy of this handles D_STRIDE channels of block_pixels pixels in a row."""
    first_pixel = tl.program_id(0) * block_pixels
    lane = tl.arange(0, LANES)
    in_block = lane < block_pixels
    pixel = first_pixel + lane
    first_channel = tl.program_id(1) * D_STRIDE
    channel = first_channel + tl.arange(0, D_STRIDE)[None, :]
    group = first_channel // GROUP_WIDTH

    # Mistake 1: nothing compares row_length with the 9 * 3 values of every group.
    start = pixel * row_length + group * 9 * 3

    # Mistake 2: every pixel is taken to be in the image of the block's first pixel.
    image_start = first_pixel // (height * width) * (height * width)
    pixel_y, pixel_x = (pixel - image_start) // width, (pixel - image_start) % width

    out_ptrs = out_ptr + pixel[:, None] * CHANNELS + channel
    total = tl.zeros((LANES, D_STRIDE), tl.float32)
    if BACKWARD:
        grad = tl.load(out_ptrs, in_block[:, None], other=0.0)

    for tap in range(9):
        x_at, y_at, weight_at = start + 2 * tap, start + 2 * tap + 1, start + 18 + tap
        x = pixel_x + tap // 3 - 1 + tl.load(offset_mask_ptr + x_at, in_block)
        y = pixel_y + tap % 3 - 1 + tl.load(offset_mask_ptr + y_at, in_block)
        weight = tl.load(offset_mask_ptr + weight_at, in_block)

        for corner in tl.static_range(4):  # the four pixels around (x, y)
            corner_x, corner_y = tl.floor(x) + corner % 2, tl.floor(y) + corner // 2
            share_x, share_y = 1 - tl.abs(x - corner_x), 1 - tl.abs(y - corner_y)
            inside = in_block & (corner_x >= 0) & (corner_x < width)
            inside &= (corner_y >= 0) & (corner_y < height)
            source = image_start + corner_y.to(tl.int32) * width + corner_x.to(tl.int32)
            at = source[:, None] * CHANNELS + channel
            found = tl.load(value_ptr + at, inside[:, None], other=0.0)
            share = tl.where(inside, weight * share_x * share_y, 0.0)[:, None]

            if BACKWARD:
                tl.atomic_add(grad_value_ptr + at, share * grad, inside[:, None])
                effect = tl.sum(found * grad, axis=1)
                along_x = (corner % 2 * 2 - 1) * weight * share_y
                along_y = (corner // 2 * 2 - 1) * weight * share_x
                along_weight = share_x * share_y
                grad_ptr = grad_offset_mask_ptr
                tl.atomic_add(grad_ptr + x_at, effect * along_x, inside)
                tl.atomic_add(grad_ptr + y_at, effect * along_y, inside)
                tl.atomic_add(grad_ptr + weight_at, effect * along_weight, inside)
            else:
                total += share * found

    if not BACKWARD:
        tl.store(out_ptrs, total, in_block[:, None])
