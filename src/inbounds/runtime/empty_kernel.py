"""The kernel with which `triton_health` tries Triton out."""

import torch
import triton
import triton.language as tl


def launch() -> None:
    """Take a kernel through all of Triton, from its source to the current GPU."""
    # With no programs it is still compiled and loaded, and the user's CUDA graph gains no node.
    empty_kernel[(0 if torch.cuda.is_current_stream_capturing() else 1,)]()


@triton.jit
def empty_kernel() -> None:
    tl.program_id(0)
