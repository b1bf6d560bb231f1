"""The operator contract: higher derivatives, forward mode, and unwanted gradients."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

import inbounds
from tests.contract.test_runtime import skip_if_it_cannot_be_compiled
from tests.support import (
    CPU,
    TRITON_TARGETS,
    Target,
    assert_close,
    assert_same_bits,
    evaluate,
    seeded,
)


def directions(inputs, seed):
    return [seeded(*tensor.shape, seed=seed + i).to(tensor) for i, tensor in enumerate(inputs)]


def second_derivatives(function, inputs):
    """The gradient, by the inputs and the upstream gradient, of a weighted sum of the gradients."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    out = function(*leaves)
    grad = seeded(*out.shape).to(out).requires_grad_()
    first = torch.autograd.grad(out, leaves, grad, create_graph=True)
    total = sum((g * d).sum() for g, d in zip(first, directions(inputs, 20), strict=True))
    return torch.autograd.grad(total, [*leaves, grad], materialize_grads=True)


def test_second_derivatives_match_differences_of_the_truth(problem, target):
    inputs = problem.inputs(dtype=torch.float64)
    results = second_derivatives(problem.on(target), [t.to(target.device) for t in inputs])
    # The Hessian is symmetric, so this is how the truth's results change along the directions.
    step, grad = 1e-6, seeded(*results[-1].shape)
    moves = list(zip(inputs, directions(inputs, 20), strict=True))
    ahead = evaluate(problem.truth, [tensor + step * d for tensor, d in moves], grad)
    behind = evaluate(problem.truth, [tensor - step * d for tensor, d in moves], grad)
    out, *gradients = [(a - b) / (2 * step) for a, b in zip(ahead, behind, strict=True)]
    for got, want in zip(results, [*gradients, out], strict=True):
        torch.testing.assert_close(got.cpu(), want, rtol=1e-6, atol=1e-6)


def test_second_derivatives_repeat(operator, target):
    function, inputs = operator.on(target), operator.inputs(device=target.device)
    assert_same_bits(second_derivatives(function, inputs), second_derivatives(function, inputs))


@pytest.mark.parametrize("target", TRITON_TARGETS, ids=str)
def test_third_derivatives_with_inputs_that_depend_on_each_other(operator, target):
    def third(function):
        data, coordinates, *rest = operator.inputs(dtype=torch.float64, device=target.device)
        x = coordinates.requires_grad_()
        total = function(data * x.mean().cos(), x, *rest).square().sum()
        for _ in range(3):
            (gradient,) = torch.autograd.grad(total, x, create_graph=True)
            total = gradient.square().mean()
        return [gradient]

    plain = operator.on(Target(target.device, "reference"))
    assert_close(third(operator.on(target)), third(plain), roundings=100)


def test_forward_mode_is_right_or_raises(operator, target):
    inputs = operator.inputs(dtype=torch.float64, device=target.device)
    tangents = directions(inputs, 30)
    if target.backend == "triton":
        with pytest.raises(inbounds.ArgumentError, match="forward-mode"):
            torch.func.jvp(operator.on(target), tuple(inputs), tuple(tangents))
    function = operator.on(Target(target.device, "auto"))
    out, tangent = torch.func.jvp(function, tuple(inputs), tuple(tangents))
    grad = seeded(*out.shape).to(out)
    _, *gradients = evaluate(operator.truth, [tensor.cpu() for tensor in inputs], grad)
    expected = sum((g * t.cpu()).sum() for g, t in zip(gradients, tangents, strict=True))
    assert float((tangent * grad).sum()) == pytest.approx(float(expected), rel=1e-10)


@pytest.mark.parametrize("target", TRITON_TARGETS, ids=str)
def test_a_tangent_on_the_upstream_gradient_is_not_dropped(operator, target):
    inputs = [tensor.requires_grad_() for tensor in operator.inputs(device=target.device)]
    out = operator.on(target)(*inputs)
    with forward_ad.dual_level(), pytest.raises(inbounds.ArgumentError, match="forward-mode"):
        torch.autograd.grad(out, inputs, forward_ad.make_dual(out.detach(), torch.ones_like(out)))


class Computed(TorchDispatchMode):
    """Notes which gradients our backward op returned."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        results = func(*args, **(kwargs or {}))
        if func.namespace == "inbounds" and "backward" in func.name():
            self.indices = [index for index, result in enumerate(results) if result.numel()]
        return results


@pytest.mark.slow
@pytest.mark.parametrize("target", TRITON_TARGETS, ids=str)
@pytest.mark.parametrize("others_require_grad", [False, True])
def test_only_wanted_gradients_are_computed(operator, target, others_require_grad):
    function, inputs = operator.on(target), operator.inputs(device=target.device)
    out, *everything = evaluate(function, inputs)
    grad = seeded(*out.shape).bfloat16().to(out)
    for index, expected in enumerate(everything):
        leaves = [tensor.detach().requires_grad_(others_require_grad) for tensor in inputs]
        leaves[index].requires_grad_()
        out = function(*leaves)
        with Computed() as computed:
            gradient = torch.autograd.grad(out, leaves[index], grad)
        assert computed.indices == [index]
        assert_close(gradient, [expected])


@pytest.mark.parametrize("target", TRITON_TARGETS, ids=str)
def test_lazily_negated_inputs_and_batched_upstream_gradients(operator, target):
    """Neither lies in memory as it reads, so a kernel must never be handed one as it is."""
    function, (data, *rest) = operator.on(target), operator.inputs(device=target.device)
    out, gradient, *_ = evaluate(function, [data, *rest])
    negated = torch._neg_view(-data).requires_grad_()
    again = function(negated, *rest)
    grad = seeded(*out.shape).bfloat16().to(out)
    (both,) = torch.autograd.grad(
        again, negated, torch.stack([grad, 2 * grad]), is_grads_batched=True
    )
    assert_close([again.detach(), *both], [out, gradient, 2 * gradient])


@pytest.mark.parametrize("how", ["eager", pytest.param("compiled", marks=pytest.mark.slow)])
def test_the_reference_keeps_only_its_inputs_for_the_backward_pass(operator, how):
    inputs, kept = [tensor.requires_grad_() for tensor in operator.inputs()], []
    function = operator.on(CPU)
    if how == "compiled":
        skip_if_it_cannot_be_compiled(operator)
        torch.compiler.reset()
        function = torch.compile(function, fullgraph=True, backend="aot_eager")
        function(*inputs)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
        out = function(*inputs)
    storages = {t.untyped_storage().data_ptr(): t.untyped_storage().nbytes() for t in kept}
    # The sparse grid also keeps each point's eight rows.
    assert out.requires_grad and sum(storages.values()) <= 2 * sum(t.nbytes for t in inputs)
    out.mul_(2).sum().backward()  # which autograd would refuse for a view
