"""The operator contract: values and first derivatives."""

import math

import pytest
import torch

from tests.contract.problems import PROBLEMS
from tests.support import (
    INTERPRETER,
    METHODS,
    TRITON_TARGETS,
    assert_close,
    assert_same_bits,
    evaluate,
    forget_plans,
    scatter_method,
    seeded,
)

HALVES = [torch.float16, torch.bfloat16]


def truth(problem, inputs, grad=None):
    return evaluate(problem.truth, [tensor.cpu().double() for tensor in inputs], grad)


def skip_interpreted_bfloat16(target, dtype):
    if target == INTERPRETER and dtype == torch.bfloat16:
        pytest.skip("Triton's interpreter rounds bfloat16 wrongly")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, *HALVES], ids=str)
def test_matches_float64(problem, target, dtype):
    skip_interpreted_bfloat16(target, dtype)
    inputs = problem.inputs(dtype=dtype, device=target.device)
    results = evaluate(problem.on(target), inputs)
    assert all(result.dtype == dtype for result in results)
    roundings = problem.roundings if dtype in HALVES else 1
    assert_close(results, truth(problem, inputs), roundings=roundings)


def test_matches_float64_on_pixels_and_borders(problem, target):
    inputs = problem.inputs(device=target.device, on_lattice=True)
    assert_close(evaluate(problem.on(target), inputs), truth(problem, inputs))


@pytest.mark.parametrize("target", TRITON_TARGETS, ids=str)
@pytest.mark.parametrize("method", METHODS[1:])
def test_matches_float64_with_the_scatter_methods_for_large_inputs(problem, target, method):
    inputs = problem.inputs(device=target.device)
    with scatter_method(method):
        assert_close(evaluate(problem.on(target), inputs), truth(problem, inputs))


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("autocast", [False, True])
def test_float32_coordinates_keep_their_precision(operator, target, dtype, autocast):
    skip_interpreted_bfloat16(target, dtype)
    inputs = operator.inputs(dtype=dtype, device=target.device)
    inputs[1] = operator.inputs(device=target.device)[1] + 2**-13
    with torch.autocast(target.device, dtype, enabled=autocast):
        results = evaluate(operator.on(target), inputs)
    assert results[2].dtype == torch.float32
    assert_close(results, truth(operator, inputs), dtype, operator.roundings)
    if operator.roundings == 1:  # then nothing on the way to this gradient was rounded to a half
        assert_close(results[2:3], truth(operator, inputs)[2:3], torch.float32)


@pytest.mark.parametrize("autocast", [False, True])
def test_float64_coordinates_are_refused_and_never_narrowed(operator, target, autocast):
    inputs = operator.inputs(device=target.device)
    inputs[1] = inputs[1].double()
    with torch.autocast(target.device, enabled=autocast), pytest.raises(ValueError, match="64"):
        operator.on(target)(*inputs)


@pytest.mark.parametrize("batch", [1, 3])
def test_any_batch(operator, target, batch):
    inputs = operator.inputs(batch, device=target.device)
    assert_close(evaluate(operator.on(target, batch), inputs), truth(operator, inputs))


def test_empty_batch(problem, target):
    inputs = problem.inputs(0, device=target.device)
    out, *gradients = evaluate(problem.on(target, 0), inputs)
    assert out.shape == (0, *truth(problem, problem.inputs())[0].shape[1:])
    assert_same_bits(gradients, [torch.zeros_like(tensor) for tensor in inputs])


def _strided(tensor):
    return torch.stack([tensor, tensor * math.nan], -1)[..., 0]


def _channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if tensor.dim() > 1 else tensor


def _unaligned(tensor):
    return torch.cat([tensor.flatten()[:1] * math.nan, tensor.flatten()])[1:].view(tensor.shape)


def _expanded(tensor):
    return tensor[:1].expand_as(tensor)


@pytest.mark.parametrize("arrange", [_strided, _channels_last, _unaligned, _expanded])
def test_any_memory_layout(operator, target, arrange):
    function = operator.on(target)
    inputs = [arrange(tensor) for tensor in operator.inputs(device=target.device)]
    grad = arrange(seeded(*function(*inputs).shape).to(inputs[0]))
    results = evaluate(function, inputs, grad)
    assert results[0].is_contiguous()
    assert_close(results, truth(operator, inputs, grad))


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_an_image_ignores_its_batch_mates(operator, target, method):
    if target.backend == "reference" and method != METHODS[0]:
        pytest.skip("the reference has one scatter")
    function, inputs = operator.on(target), operator.inputs(device=target.device)
    grad = seeded(*function(*inputs).shape)
    others, loud = [tensor.clone() for tensor in inputs], grad.clone()
    others[0][0], others[1][0], loud[0] = -inputs[0][0], inputs[1][0] / 2, grad[0] * 1e12
    with scatter_method(method):
        before, after = evaluate(function, inputs, grad), evaluate(function, others, loud)
    own = [index for index, batched in enumerate([True, *operator.batched]) if batched]
    assert_same_bits([after[i][1] for i in own], [before[i][1] for i in own])
    assert after[1][0].abs().max() > 1e10


@pytest.mark.parametrize("target", TRITON_TARGETS, ids=str)
@pytest.mark.parametrize("name", ["dcnv4", "dcnv3", "ms_deform_attn"])
def test_a_batch_that_is_taken_in_halves_has_the_same_bits(name, target, monkeypatch):
    operator = next(problem for problem in PROBLEMS if problem.name.startswith(name))
    function, inputs = operator.on(target), operator.inputs(batch=3, device=target.device)
    whole = evaluate(function, inputs)
    monkeypatch.setattr("inbounds.scatter.methods.MANY_SAMPLES", 0)
    forget_plans()
    assert_same_bits(evaluate(function, inputs), whole)


def test_wild_coordinates_give_their_documented_value(problem, target):
    if problem.wild is None:
        pytest.skip("it has no coordinates")
    wild, tame = (problem.inputs(device=target.device) for _ in range(2))
    # The first few values of a row are coordinates in every operator; later ones may be weights.
    rows, tame_rows = (inputs[1].view(-1, inputs[1].shape[-1]) for inputs in (wild, tame))
    absent = torch.zeros(len(rows), dtype=torch.bool)
    for row, value in enumerate([math.nan, math.inf, -math.inf, 1e30, -1e30] * 2):
        acts_as = problem.wild[row % 5]
        rows[row, row // 5], absent[row] = value, acts_as is None
        tame_rows[row, row // 5] = acts_as or 0.0

    function = problem.on(target)
    grad = seeded(*function(*tame).shape)
    present = ~absent.view(tame[1].shape[:-1]).unsqueeze(1) if absent.any() else True
    expected = truth(problem, tame, grad * present)
    expected[0] *= present
    assert_close(evaluate(function, wild, grad), expected)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_a_non_finite_upstream_gradient_reaches_the_result(operator, target, method):
    if target.backend == "reference" and method != METHODS[0]:
        pytest.skip("the reference has one scatter")
    function, inputs = operator.on(target), operator.inputs(device=target.device)
    out = truth(operator, inputs)[0]
    for value in (math.nan, math.inf):
        grad = torch.ones(out.shape)
        grad[0].view(-1)[out[0].abs().argmax()] = value
        with scatter_method(method):
            _, data, coordinates, *_ = evaluate(function, inputs, grad)
        assert not data[0].isfinite().all() and not coordinates[0].isfinite().all()
        assert data[0].isfinite().any() and data[1].isfinite().all()
