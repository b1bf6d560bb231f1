"""The operator contract: the dispatcher, the compiler, streams and CUDA graphs."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import inbounds
from inbounds._compat.compiler import run_while_tracing
from inbounds._compat.versions import torch_is_older
from tests.contract.problems import OPERATORS, REGISTERED
from tests.support import (
    CPU,
    GPU,
    METHODS,
    TRITON_TARGETS,
    assert_close,
    assert_same_bits,
    compiled_operators,
    evaluate,
    scatter_method,
    seeded,
)


@pytest.fixture(autouse=True)
def nothing_compiled():
    """Afterwards too: Dynamo never again compiles a function that broke its graph under `jvp`."""
    torch.compiler.reset()
    yield
    torch.compiler.reset()


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "inbounds":
            self.calls.append((func, args))
        return func(*args, **(kwargs or {}))


def registered_calls(operator, target):
    with Calls() as seen:
        evaluate(operator.on(target), operator.inputs(device=target.device))
    assert len(seen.calls) >= 2
    return seen.calls


@pytest.mark.parametrize("target", TRITON_TARGETS, ids=str)
def test_the_contract_reaches_every_registered_operator(target):
    reached = {op.name() for problem in OPERATORS for op, _ in registered_calls(problem, target)}
    assert reached >= {f"inbounds::{name}" for name in REGISTERED}


@pytest.mark.slow
@pytest.mark.parametrize("target", TRITON_TARGETS, ids=str)
def test_opcheck(operator, target):
    for op, args in registered_calls(operator, target):
        registered = REGISTERED.get(op.name().removeprefix("inbounds::"))
        differentiable = registered is not None and registered.signature.inputs > 0
        args = [
            a.detach().requires_grad_(differentiable and a.is_floating_point())
            if isinstance(a, torch.Tensor)
            else a
            for a in args
        ]
        assert set(torch.library.opcheck(op, args).values()) == {"SUCCESS"}


@pytest.mark.parametrize("target", TRITON_TARGETS, ids=str)
def test_the_registered_ops_check_their_own_arguments(operator, target):
    for op, (first, second, *rest) in registered_calls(operator, target):
        short = (first[:1], second) if "backward" in op.name() else (first, second[:1])
        with pytest.raises(inbounds.ArgumentError):
            op(*short, *rest)
        if target == GPU:
            with pytest.raises(inbounds.ArgumentError, match="is on cpu"):
                op(first, second.cpu(), *rest)


def skip_if_it_cannot_be_compiled(operator):
    if operator.name.startswith("sparse_grid") and torch_is_older((2, 5)):
        pytest.skip("this torch cannot compile `functional_call`, which the problem uses")


@pytest.mark.slow
@pytest.mark.parametrize("target", [CPU, *TRITON_TARGETS], ids=str)
def test_compiles_to_one_graph(operator, target):
    skip_if_it_cannot_be_compiled(operator)
    function, inputs = operator.on(target), operator.inputs(device=target.device)
    backend = "inductor" if target == GPU else "aot_eager"
    compiled = torch.compile(function, fullgraph=True, backend=backend)
    compare = assert_same_bits if target.backend == "triton" else assert_close
    compare(evaluate(compiled, inputs), evaluate(function, inputs))


@pytest.mark.slow
def test_compiles_to_one_graph_for_any_size(operator):
    skip_if_it_cannot_be_compiled(operator)
    function, inputs = operator.on(CPU), operator.inputs()
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="eager")
    assert_close(evaluate(compiled, inputs), evaluate(function, inputs))


@pytest.mark.slow
def test_the_compiler_is_shown_no_scatter_that_it_would_make_atomic(operator):
    skip_if_it_cannot_be_compiled(operator)
    names = compiled_operators(operator.on(CPU), lambda f: evaluate(f, operator.inputs()))
    if operator.scatters:
        assert "inbounds.put_rows.default" in names
    assert not [name for name in names if "scatter_add" in name or "index_put" in name]


def _prepared(operator):
    function, inputs = operator.on(GPU), operator.inputs(device="cuda")
    grad = seeded(*function(*inputs).shape).to(inputs[0])
    return function, inputs, grad, evaluate(function, inputs, grad)


@pytest.mark.gpu
@pytest.mark.parametrize("method", METHODS)
def test_no_host_synchronisation(operator, method):
    with scatter_method(method):
        function, inputs, grad, expected = _prepared(operator)
        torch.cuda.set_sync_debug_mode("error")
        try:
            results = evaluate(function, inputs, grad)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert_same_bits(results, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("method", METHODS)
def test_a_cuda_graph_replays_on_new_values(operator, method):
    with scatter_method(method):
        function, inputs, grad, expected = _prepared(operator)
        static = [torch.zeros_like(tensor) for tensor in inputs]
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            results = evaluate(function, static, grad)
    for buffer, tensor in zip(static, inputs, strict=True):
        buffer.copy_(tensor)
    for _ in range(2):
        graph.replay()
        assert_same_bits(results, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("method", METHODS)
def test_work_is_ordered_on_the_current_stream(operator, method):
    with scatter_method(method):
        function, inputs, grad, expected = _prepared(operator)
        late = [torch.zeros_like(tensor) for tensor in (*inputs, grad)]
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            # A delay, so that a kernel on any other stream would see the zeros. It is fixed work,
            # since torch.cuda._sleep waits on a clock that a shared GPU may not preserve.
            torch.ones(8192, 8192, device="cuda").matrix_power(8)
            for buffer, tensor in zip(late, (*inputs, grad), strict=True):
                buffer.copy_(tensor)
            results = evaluate(function, late[:-1], late[-1])
        torch.cuda.synchronize()
    assert_same_bits(results, expected)


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs a second GPU")
def test_runs_on_the_tensors_device(operator):
    inputs = operator.inputs(device="cuda:1")
    results = evaluate(operator.bind(2, "cuda:1", "triton"), inputs)
    assert torch.cuda.current_device() == 0
    assert_close(results, _prepared(operator)[3])


@pytest.mark.slow
def test_forward_mode_survives_the_compiler(operator):
    function, inputs = operator.on(CPU), tuple(operator.inputs())

    def tangent(*tensors):
        return torch.func.jvp(function, tensors, tuple(map(torch.ones_like, tensors)))[1]

    assert_close([torch.compile(tangent, backend="aot_eager")(*inputs)], [tangent(*inputs)])
    assert_close([torch.compile(function, backend="aot_eager")(*inputs)], [function(*inputs)])


@run_while_tracing
def answer():
    return 2


def test_a_constant_of_the_compiler_replaces_no_global_of_the_same_name():
    compiled = torch.compile(lambda x: x + answer(), fullgraph=True, backend="eager")
    assert compiled(torch.ones(1)) == 3 and callable(answer)


def test_grid_samples_default_warning_does_not_break_the_graph():
    compiled = torch.compile(inbounds.grid_sample, fullgraph=True, backend="aot_eager")
    assert compiled(torch.ones(1, 1, 2, 2), torch.zeros(1, 1, 1, 2)) == 1
