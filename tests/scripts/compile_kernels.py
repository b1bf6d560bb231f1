"""Compile, without a GPU, every kernel that the contract's problems would launch.

Usage: compile_kernels.py CAPABILITY DTYPE. Prints the kernels' names, and how many more
compilations other batch and image sizes took.
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

import inbounds
import inbounds.runtime.launch
from tests.contract.problems import PROBLEMS
from tests.support import INTERPRETER, METHODS, evaluate, scatter_method


def compile_instead_of_launching(capability):
    """Returns the dictionary in which compiled kernels collect."""

    class Driver:
        def get_current_device(self):
            return 0

        def get_current_stream(self, device):
            return 0

        def get_current_target(self):
            return GPUTarget("cuda", capability, 32)

    compiled = {}

    def launcher(function, grid):
        def compile_only(*args, **kwargs):
            kernel = function.run(*args, grid=grid, warmup=True, **kwargs)
            compiled[kernel.hash] = kernel

        return compile_only

    triton.runtime.driver.set_active(Driver())
    JITFunction.__getitem__ = launcher
    inbounds.runtime.launch.INTERPRETED = True  # lets CPU tensors through
    return compiled


def at_size(batch, height, width, dtype):
    def new(*shape):
        return torch.zeros(batch, *shape, dtype=dtype)

    evaluate(
        lambda *tensors: inbounds.grid_sample(*tensors, align_corners=True, backend="triton"),
        [new(3, height, width), new(height, width, 2)],
    )
    evaluate(
        lambda *tensors: inbounds.deform_conv2d(*tensors, padding=1, backend="triton"),
        [new(4, height, width), new(18, height, width), torch.zeros(4, 4, 3, 3, dtype=dtype)],
    )
    evaluate(
        lambda *tensors: inbounds.dcnv4(*tensors, groups=2, backend="triton"),
        [new(height, width, 16), new(height, width, 56)],
    )


def main(capability, dtype):
    compiled = compile_instead_of_launching(capability)
    for method in METHODS:
        with scatter_method(method):
            for problem in PROBLEMS:
                evaluate(problem.on(INTERPRETER), problem.inputs(dtype=dtype))
    assert all(kernel.asm["cubin"] for kernel in compiled.values())
    print("compiled:", *sorted({kernel.name for kernel in compiled.values()}))

    at_size(3, 35, 37, dtype)
    before = len(compiled)
    for size in ((1, 48, 32), (16, 64, 65), (2, 1, 1100)):
        at_size(*size, dtype)
    print("recompiled:", len(compiled) - before)


if __name__ == "__main__":
    main(int(sys.argv[1]), getattr(torch, sys.argv[2]))
