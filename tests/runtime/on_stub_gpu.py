"""Compile and launch every kernel with no GPU. Usage: on_stub_gpu.py CAPABILITY DTYPE [brief].

It checks that a plan tells the driver exactly what the Python did. It prints the kernels' names,
and how many more compilations other batch and image sizes took. A brief run, for a second GPU
and dtype, takes each operator and each method once, and leaves the sizes out.
"""

import ctypes
import sys
from unittest import mock

import pytest
import torch
import triton
from triton.runtime.jit import JITFunction

import inbounds
from inbounds.runtime import launch
from inbounds.runtime.plan import Batch, Call, Launch, Refusal
from inbounds.runtime.plan_cache import PlanCache
from tests.contract.problems import BY_NAME, OPERATORS, PROBLEMS
from tests.runtime.stub_gpu import StubGPU
from tests.runtime.test_plan_cache import bare_launch, only_plan, square
from tests.support import INTERPRETER, METHODS, evaluate, forget_plans, scatter_method


def launches_of(gpu, function, inputs):
    """What the driver is told in a call on new tensors and a new stream, and where results are."""
    inputs = [tensor.clone() for tensor in inputs]
    gpu.stream += 1
    gpu.start(inputs)
    results = evaluate(function, inputs)
    assert gpu.streams == {gpu.stream}
    return gpu.launches, [gpu.place_of(result.data_ptr()) for result in results]


def assert_same_but_for_workspaces(got, want):
    """Each of the wanted storages may have moved into another, but only as a whole."""
    moved = {}

    def same(place, wanted):
        if not (isinstance(place, tuple) and isinstance(wanted, tuple)):
            return place == wanted
        start = (place[0], place[1] - wanted[1])
        return start[1] % 16 == 0 and moved.setdefault(wanted[0], start) == start

    for made, wanted in zip(got[0], want[0], strict=True):
        assert made[:-1] == wanted[:-1]
        assert all(map(same, made.arguments, wanted.arguments)), f"{made}\n{wanted}"
    assert all(map(same, got[1], want[1]))


def check_replay(gpu, function, inputs):
    for cached in launch.KERNELS.values():
        cached.compiled.clear()
    first = launches_of(gpu, function, inputs)
    with mock.patch.object(JITFunction, "run", side_effect=AssertionError("Triton was asked")):
        assert launches_of(gpu, function, inputs) == first  # while a plan is recorded
        with mock.patch.object(Launch, "play", side_effect=AssertionError("not in a batch")):
            assert_same_but_for_workspaces(launches_of(gpu, function, inputs), first)

        forget_plans()
        with mock.patch("inbounds.runtime.batching.load_player", return_value=None):
            assert [launches_of(gpu, function, inputs) for _ in range(3)] == [first] * 3
    assert any(isinstance(value, tuple) for value in first[0][0].arguments)  # addresses were found


def check_that_a_batch_zeroes_and_reports_errors():
    def zeroes_a_part(x):
        out = x + 1
        out[1:3].zero_()
        square(x)
        return out

    cache, x = PlanCache(zeroes_a_part, ["x"]), torch.ones(4)
    assert [cache(x).tolist() for _ in range(3)] == [[2, 0, 0, 2]] * 3
    assert [type(step) for step, _ in only_plan(cache).steps] == [Call, Batch]

    status = ctypes.c_int.in_dll(ctypes.CDLL("libcuda.so.1"), "launch_status")
    status.value = 700
    with pytest.raises(RuntimeError, match="CUDA error: the stub driver"):
        cache(x)
    status.value = 0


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


def cases(is_brief):
    """Compiling takes seconds a kernel, so only one problem gets every method."""
    every_method = BY_NAME["grid_sample-2d-bilinear-zeros"]
    yield from ((every_method, method) for method in METHODS)
    for problem in OPERATORS if is_brief else PROBLEMS:
        if problem is not every_method:
            yield problem, "sorting"
            if problem in OPERATORS and not is_brief:
                yield problem, "rounds"


def main(capability, dtype, is_brief):
    gpu = StubGPU(capability)
    # As tracing tools do. Triton then writes each kernel's constants as JSON.
    triton.knobs.runtime.jit_post_compile_hook = lambda **_: None
    for problem, method in cases(is_brief):
        with scatter_method(method):
            check_replay(gpu, problem.on(INTERPRETER), problem.inputs(dtype=dtype))
    assert all(kernel.asm["cubin"] for kernel in gpu.kernels.values())
    print("compiled:", *sorted({kernel.name for kernel in gpu.kernels.values()}))
    check_that_a_bare_launch_is_refused(gpu)
    check_that_a_batch_zeroes_and_reports_errors()
    if is_brief:
        return

    # An image at a time, so that at odd sizes a chunk of the batch starts at an odd address.
    with mock.patch("inbounds.ops.deform_conv2d.kernels.LARGEST_WORKSPACE", 0):
        at_size(3, 32, 48, dtype)
        before = len(gpu.kernels)
        for size in ((1, 35, 37), (3, 35, 37), (16, 64, 65), (2, 1, 1100), (2, 257, 259)):
            at_size(*size, dtype)
    print("recompiled:", len(gpu.kernels) - before)


if __name__ == "__main__":
    main(int(sys.argv[1]), getattr(torch, sys.argv[2]), is_brief="brief" in sys.argv[3:])
