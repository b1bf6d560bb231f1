"""An operator unlike the package's own: several outputs, one of them an integer."""

import functools
from unittest import mock

import pytest
import torch

import inbounds
from inbounds.runtime import operator
from inbounds.runtime.operator import Operator
from inbounds.runtime.signature import Output, Signature
from tests.contract.problems.problem import joined
from tests.support import assert_close, evaluate, seeded


def check_arguments(a, b):
    return [Output(a.shape, dtype) for dtype in (a.dtype, a.dtype, torch.int64)]


@functools.cache
def toy(differentiable):
    """The same function, with `b` as a second input or as a constant."""
    name, arguments = f"toy{differentiable}", ["Tensor a", "Tensor b"]
    with mock.patch.dict(operator.OPERATORS):
        Operator(
            name,
            Signature(arguments[:differentiable], arguments[differentiable:], 2, index_outputs=1),
            check_arguments=check_arguments,
            reference=lambda a, b: (a * b, a + b, a.sign().long()),
            kernels="tests.runtime.toy_kernels",
        )
        return operator.OPERATORS[name]


@pytest.fixture(params=[1, 2], ids=["one input", "two inputs"])
def call(request, device):
    a, b = torch.randn(2, 3, dtype=torch.float64, device=device)
    return (
        toy(request.param),
        a.clone().requires_grad_(),
        b.clone().requires_grad_(request.param == 2),
    )


def test_outputs_and_two_orders_of_derivatives(call):
    op, a, b = call
    for _ in range(3):
        outputs = op("triton", a, b)
        torch.testing.assert_close(outputs, op("reference", a, b), rtol=0, atol=0)
    assert [output.requires_grad for output in outputs] == [True, True, False]
    for function in (functools.partial(op, "triton"), op.forward_op):
        assert torch.autograd.gradcheck(function, (a, b))
        assert torch.autograd.gradgradcheck(function, (a, b))


def test_joined_outputs_can_be_checked_as_the_contract_checks_one(device):
    inputs = [seeded(2, 3, seed=seed).to(device) for seed in (2, 3)]
    got = evaluate(joined(lambda a, b: toy(2)("triton", a, b)[:2]), inputs)
    assert_close(got, evaluate(lambda a, b: torch.cat([a * b, a + b], 1), inputs))


@pytest.mark.slow
def test_opcheck_and_the_compiler(call):
    op, a, b = call
    assert set(torch.library.opcheck(op.forward_op, (a, b)).values()) == {"SUCCESS"}
    compiled = torch.compile(lambda: op("triton", a, b), fullgraph=True, backend="aot_eager")
    product, total, _ = compiled()
    assert torch.autograd.grad((product + total).sum(), a)[0].equal(b + 1)


def test_each_outputs_gradient_is_checked(call):
    op, a, b = call
    with pytest.raises(inbounds.ArgumentError, match=r"`grad1` has shape \(2,\)"):
        op.derivatives.backward_op(a, a[:2], a, b, 1)
