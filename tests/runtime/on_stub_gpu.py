"""Compile and launch every kernel with no GPU. Usage: on_stub_gpu.py CAPABILITY DTYPE [brief].

It checks that the player tells the driver exactly what Triton did. It prints the kernels' names,
and how many more compilations other batch and image sizes took. A brief run, for a second GPU
and dtype, takes each operator and each method once, and leaves the sizes out.
"""

import contextlib
import ctypes
import sys
from unittest import mock

import pytest
import torch
import triton

import inbounds
from inbounds.runtime.plans.cache import PlanCache
from inbounds.runtime.plans.plan import Plan
from tests.aten.calls import CALLS, input_for
from tests.aten.switch import switched_on
from tests.contract.problems import BY_NAME, OPERATORS, PROBLEMS
from tests.runtime.stub_gpu import StubGPU
from tests.runtime.test_plan_cache import square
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


@contextlib.contextmanager
def only_scripts():
    with mock.patch.object(Plan, "play", side_effect=AssertionError("Python played a plan")):
        yield


def check_replay(gpu, function, inputs):
    forget_plans()
    first = launches_of(gpu, function, inputs)
    with only_scripts():
        assert_same_but_for_workspaces(launches_of(gpu, function, inputs), first)

    forget_plans()
    with mock.patch("inbounds.runtime.plans.player.load_player", return_value=None):
        assert [launches_of(gpu, function, inputs) for _ in range(2)] == [first] * 2
    assert any(isinstance(value, tuple) for value in first[0][0].arguments)  # addresses were found


def check_other_sizes(gpu, dtype):
    """A script that was made for one size does for another what a new plan would."""
    pairs = zip(calls_at_size(3, 35, 37, dtype), calls_at_size(3, 36, 41, dtype), strict=True)
    for (function, inputs), (_, larger) in pairs:
        forget_plans()
        wanted = launches_of(gpu, function, larger)
        forget_plans()
        launches_of(gpu, function, inputs)
        with only_scripts():
            assert_same_but_for_workspaces(launches_of(gpu, function, larger), wanted)


def check_that_a_script_zeroes_and_reports_errors():
    def zeroes_a_part(x):
        out = x.clone().add_(x)
        out[1:3].zero_()
        square(x)
        return [out]

    cache, x = PlanCache(zeroes_a_part, ["x"]), torch.ones(4)
    assert cache((x,), ())[0].tolist() == cache.replay((x,), ())[0].tolist() == [2, 0, 0, 2]

    shrunk = x.clone()
    shrunk.untyped_storage().resize_(8)
    negated = torch.complex(x, x).conj().imag
    nested = torch.nested.nested_tensor([x], layout=torch.jagged)
    for special in (shrunk, negated, nested, x.to_sparse(), x.to("meta"), None):
        assert cache.replay((special,), ()) is None

    status = ctypes.c_int.in_dll(ctypes.CDLL("libcuda.so.1"), "launch_status")
    status.value = 700
    with pytest.raises(RuntimeError, match="CUDA error: the stub driver"):
        cache((x,), ())
    status.value = 0


def calls_at_size(batch, height, width, dtype):
    def new(*shape):
        return torch.zeros(batch, *shape, dtype=dtype)

    yield (
        lambda *tensors: inbounds.grid_sample(*tensors, align_corners=True, backend="triton"),
        [new(3, height, width), new(height, width, 2)],
    )
    yield (
        lambda *tensors: inbounds.deform_conv2d(*tensors, padding=1, backend="triton"),
        [new(4, height, width), new(18, height, width), torch.zeros(4, 4, 3, 3, dtype=dtype)],
    )
    yield (
        lambda *tensors: inbounds.dcnv4(*tensors, groups=2, backend="triton"),
        [new(height, width, 16), new(height, width, 56)],
    )


def at_size(*size_and_dtype):
    for call in calls_at_size(*size_and_dtype):
        evaluate(*call)


def cases(is_brief):
    """Compiling takes seconds a kernel, so only one problem gets every method."""
    every_method = BY_NAME["grid_sample-2d-bilinear-zeros"]
    yield from ((every_method, method) for method in METHODS)
    for problem in OPERATORS if is_brief else PROBLEMS:
        if problem is not every_method:
            yield problem, "sorting"
            if problem in OPERATORS and not is_brief:
                yield problem, "rounds"


def call_pytorchs_operators(dtype):
    """One call for each of their kernels. The others differ only in their constants."""
    names = (
        "smooth bicubic",
        "cross-entropy",
        "ctc",
        "roi_align, adaptive",
        "max 3d, windows apart",
    )
    with switched_on("cpu", set()):
        for name in (*names, "gather, short lines", "gather, rows", "gather, any index"):
            evaluate(CALLS[name].function, [input_for(CALLS[name], "cpu", dtype)])


def cast_rays_and_march_cubes(dtype):
    """The stub runs no kernel, so the numbers of samples and vertices are made up."""
    made_up = mock.patch("torch.cumsum", lambda x, dim, dtype, out: torch.arange(len(x), out=out))
    grid, rays = inbounds.SparseDenseGrid(3, 8, 1, 8), torch.ones(2, 5, 3)
    grid.ray_find_near_far(*rays, 0.0, 1.0, backend="triton")
    with made_up:
        grid.ray_sample(*rays, 0.0, 1.0, 4, backend="triton")

    grid.spatial_init_(torch.zeros(1, 3), dilation=0)
    values = [grid.embeddings.to(dtype)] * 2
    with made_up:
        for vertices_only in (False, True):
            grid.marching_cubes(*values, vertices_only=vertices_only, backend="triton")


def main(capability, dtype, is_brief):
    gpu = StubGPU(capability)
    # As tracing tools do. Triton then writes each kernel's constants as JSON.
    triton.knobs.runtime.jit_post_compile_hook = lambda **_: None
    for problem, method in cases(is_brief):
        with scatter_method(method):
            check_replay(gpu, problem.on(INTERPRETER), problem.inputs(dtype=dtype))
    if not is_brief:
        call_pytorchs_operators(dtype)
        cast_rays_and_march_cubes(dtype)
    assert all(kernel.asm["cubin"] for kernel in gpu.kernels.values())
    print("compiled:", *sorted({kernel.name for kernel in gpu.kernels.values()}))
    check_that_a_script_zeroes_and_reports_errors()
    if is_brief:
        return

    # An image at a time, so that at odd sizes a chunk of the batch starts at an odd address.
    with mock.patch("inbounds.ops.deform_conv2d.kernels.LARGEST_WORKSPACE", 0):
        at_size(3, 32, 48, dtype)
        check_other_sizes(gpu, dtype)
        before = len(gpu.kernels)
        for size in ((1, 35, 37), (3, 35, 37), (16, 64, 65), (2, 1, 1100), (2, 257, 259)):
            at_size(*size, dtype)
    print("recompiled:", len(gpu.kernels) - before)


if __name__ == "__main__":
    main(int(sys.argv[1]), getattr(torch, sys.argv[2]), is_brief="brief" in sys.argv[3:])
