"""Compile and launch every kernel with no GPU. Usage: on_stub_gpu.py CAPABILITY DTYPE.

It checks that a plan tells the driver exactly what the Python did. It prints the kernels' names,
and how many more compilations other batch and image sizes took.
"""

import sys
from unittest import mock

import torch
from triton.runtime.jit import JITFunction

import inbounds
from inbounds.runtime.plan import Refusal
from inbounds.runtime.plan_cache import PlanCache
from tests.contract.problems import PROBLEMS
from tests.runtime.stub_gpu import StubGPU
from tests.runtime.test_plan_cache import bare_launch, only_plan
from tests.support import INTERPRETER, METHODS, evaluate, scatter_method


def launches_of(gpu, function, inputs):
    """What the driver is told in a call on new tensors and a new stream, and where results are."""
    inputs = [tensor.clone() for tensor in inputs]
    gpu.stream += 1
    gpu.start(inputs)
    results = evaluate(function, inputs)
    assert gpu.streams == {gpu.stream}
    return gpu.launches, [gpu.place_of(result.data_ptr()) for result in results]


def check_replay(gpu, function, inputs):
    first, recorded = (launches_of(gpu, function, inputs) for _ in range(2))
    with mock.patch.object(JITFunction, "run", side_effect=AssertionError("Triton was asked")):
        played = launches_of(gpu, function, inputs)
    assert first == recorded == played, f"{first}\n{recorded}\n{played}"
    assert any(isinstance(value, tuple) for value in played[0][0].arguments)  # addresses were found


def check_that_a_bare_launch_is_refused(gpu):
    cache = PlanCache(bare_launch, ["x"])
    gpu.start([])
    for _ in range(4):
        cache(torch.ones(2))
    assert only_plan(cache) == Refusal("it calls data_ptr") and len(gpu.launches) == 4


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
    gpu = StubGPU(capability)
    for method in METHODS:
        for problem in PROBLEMS:
            with scatter_method(method):
                check_replay(gpu, problem.on(INTERPRETER), problem.inputs(dtype=dtype))
    assert all(kernel.asm["cubin"] for kernel in gpu.kernels.values())
    print("compiled:", *sorted({kernel.name for kernel in gpu.kernels.values()}))
    check_that_a_bare_launch_is_refused(gpu)

    at_size(3, 35, 37, dtype)
    before = len(gpu.kernels)
    for size in ((1, 48, 32), (16, 64, 65), (2, 1, 1100)):
        at_size(*size, dtype)
    print("recompiled:", len(gpu.kernels) - before)


if __name__ == "__main__":
    main(int(sys.argv[1]), getattr(torch, sys.argv[2]))
