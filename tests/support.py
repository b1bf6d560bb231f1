"""What the test modules share: where to run, and how to compare."""

import contextlib
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
import torch

import inbounds
from inbounds._compat.versions import torch_is_older
from inbounds.runtime import operator
from inbounds.runtime.triton_health import missing_or_old

SCRIPTS = Path(__file__).with_name("scripts")
SOURCES = sorted(Path(inbounds.__file__).parent.rglob("*.py"))


class Target(NamedTuple):
    device: str
    backend: str

    def __str__(self):
        return f"{self.device}-{self.backend}"


CPU = Target("cpu", "reference")
INTERPRETER = Target("cpu", "triton")
GPU = Target("cuda", "triton")

_interpreted = pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU runs these kernels")
TRITON_TARGETS = [
    pytest.param(INTERPRETER, marks=[_interpreted, pytest.mark.triton]),
    pytest.param(GPU, marks=[pytest.mark.gpu, pytest.mark.triton]),
]
TARGETS = [CPU, *TRITON_TARGETS, pytest.param(Target("cuda", "reference"), marks=pytest.mark.gpu)]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
recent_torch = pytest.mark.skipif(torch_is_older((2, 11)), reason="needs torch 2.11 or later")
METHODS = ("rounds", "fixed_point", "sorting", "thin")

# An element may be off by this share of its own size plus the tensor's typical size.
TOLERANCE = {
    torch.float64: 1e-12,
    torch.float32: 1e-5,
    torch.float16: 2**-10,
    torch.bfloat16: 2**-7,
}


def plan_caches():
    every = [registered.launchers for registered in operator.OPERATORS.values()]
    return [cache for launchers in every for cache in (launchers.forward, launchers.backward)]


def forget_plans():
    for cache in plan_caches():
        cache.clear()


@contextlib.contextmanager
def scatter_method(name):
    """Force one of the scatter's methods, which the shapes would otherwise choose.

    A sparse grid gets tiles for "sorting", however small they are. Samples with no footprints get
    sorting for "fixed_point", and bicubic ones get fixed point for "sorting", except in float64.
    """
    limits = {
        "rounds": (2**31, 0, 1, 2**40, 2**31),
        "fixed_point": (0, 2**31, 2**31, 2**40, 0),
        "sorting": (0, 0, 1, 2**40, 0),
        "thin": (0, 0, 2**31, 0, 0),
        None: (),
    }[name]
    if missing_or_old():  # there is then only the reference, with its one scatter
        limits = ()
    names = ("FEW_SAMPLES", "SHORT_ROW", "SMALLEST_TILE", "THIN", "FEW_IN_A_LEVEL")
    with contextlib.ExitStack() as stack:
        for constant, limit in zip(names, limits, strict=False):
            stack.enter_context(mock.patch(f"inbounds.scatter.methods.{constant}", limit))
        stack.callback(forget_plans)
        forget_plans()
        yield


def seeded(*shape, seed=1):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def evaluate(function, inputs, grad=None):
    """The output and every input's gradient. The default upstream gradient is exact in bfloat16."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    out = function(*leaves)
    grad = seeded(*out.shape).bfloat16() if grad is None else grad
    return [out.detach(), *torch.autograd.grad(out, leaves, grad.to(out), materialize_grads=True)]


def compiled_operators(function, use):
    """The names of what a compiler is given, forward and backward, as `use(compiled)` runs."""
    from functorch.compile import make_boxed_func  # these take seconds to import
    from torch._dynamo.backends.common import aot_autograd

    names = []

    def record(graph, _):
        names.extend(str(node.target) for node in graph.graph.nodes)
        return make_boxed_func(graph)

    backend = aot_autograd(fw_compiler=record, bw_compiler=record)
    use(torch.compile(function, fullgraph=True, backend=backend))
    return names


def assert_close(results, expected, dtype=None, roundings=1):
    """Elementwise, at the precision of `dtype` or else of each result."""
    for index, (got, want) in enumerate(zip(results, expected, strict=True)):
        tolerance = roundings * TOLERANCE[dtype or got.dtype]
        want = want.detach().to(got.device, torch.float64)
        typical = float(want[want != 0].square().mean().sqrt().nan_to_num(1.0))
        torch.testing.assert_close(
            got.double(),
            want,
            rtol=tolerance,
            atol=tolerance * typical,
            msg=lambda message, index=index: f"result {index}: {message}",
        )


def bits(tensor):
    return tensor.detach().contiguous().flatten().view(torch.uint8)


def assert_same_bits(results, expected):
    for index, (got, want) in enumerate(zip(results, expected, strict=True)):
        assert got.shape == want.shape and bits(got).equal(bits(want)), f"result {index} differs"


def golden(name, prefix=""):
    """The entries of a golden file under a prefix: tensors, or text."""
    with np.load(Path(__file__).with_name("data") / f"{name}.npz") as archive:
        arrays = {k.removeprefix(prefix): archive[k] for k in archive if k.startswith(prefix)}
    return {k: str(v) if v.dtype.kind == "U" else torch.from_numpy(v) for k, v in arrays.items()}
