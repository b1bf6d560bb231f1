"""Dividing work among programs: block counts on the host, and their inverse in a kernel."""

import triton
import triton.language as tl


def cdiv(total: int, part: int) -> int:
    """`triton.cdiv`, at a fraction of its cost on the host."""
    return -(-total // part)


def starts_of(total: int, part: int) -> list[int]:
    """`range(0, total, part)`, which ties a plan only to the number of parts."""
    return [number * part for number in range(cdiv(total, part))]


def next_power_of_2(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


@triton.jit
def divmod32(index: tl.tensor, divisor: tl.tensor) -> tl.tuple:
    """divmod of a program index. It is below 2^31, so divide in 32 bits and widen afterwards."""
    index, divisor = index.to(tl.uint32), tl.cast(divisor, tl.uint32)
    return (index // divisor).to(tl.int64), (index % divisor).to(tl.int64)
