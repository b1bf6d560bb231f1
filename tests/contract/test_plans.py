"""The operator contract: a call that plays a plan gives the bits of one that does not."""

import pytest
import torch

import inbounds
from tests.contract.problems import OPERATORS, PROBLEMS
from tests.support import (
    METHODS,
    TRITON_TARGETS,
    assert_same_bits,
    evaluate,
    forget_plans,
    plan_caches,
    scatter_method,
)

pytestmark = pytest.mark.parametrize("target", TRITON_TARGETS, ids=str)


def shifted(tensor, by):
    """The same values, strided and further into their storage."""
    room = tensor.new_zeros(by + 2 * tensor.numel())
    return room[by::2].view(tensor.shape).copy_(tensor)


def forbid_python(monkeypatch):
    for cache in plan_caches():
        monkeypatch.setattr(cache, "function", lambda *_: pytest.fail("no plan was played"))


def afresh(function, inputs):
    """The results of a call that no plan was there for. The plans are left as they were."""
    kept = [(cache, cache.entries, cache.replay) for cache in plan_caches()]
    forget_plans()
    results = evaluate(function, inputs)
    for cache, entries, replay in kept:
        cache.entries, cache.replay = entries, replay
    return results


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "method", "dtype"),
    [(problem, method, torch.float32) for problem in OPERATORS for method in METHODS]
    + [(problem, "sorting", torch.float16) for problem in PROBLEMS],
    ids=str,
)
def test_a_plan_plays_on_other_values_at_other_addresses(
    problem, method, dtype, target, monkeypatch
):
    function = problem.on(target, 1)
    first = [shifted(t, 8) for t in problem.inputs(1, dtype, target.device)]
    second = [shifted(t * 0.75, 24) for t in first]
    with scatter_method(method):
        expected = afresh(function, second)
        evaluate(function, first)
        forbid_python(monkeypatch)
        assert_same_bits(evaluate(function, second), expected)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_a_plan_plays_on_another_batch(operator, method, target, monkeypatch):
    small, large = [
        (operator.on(target, n), operator.inputs(n, device=target.device)) for n in (2, 3)
    ]
    with scatter_method(method):
        expected = afresh(*large)
        evaluate(*small)
        forbid_python(monkeypatch)
        assert_same_bits(evaluate(*large), expected)


@pytest.mark.parametrize("recorded_in", [torch.inference_mode, torch.no_grad])
def test_a_plan_made_in_one_mode_plays_in_another(operator, target, recorded_in, monkeypatch):
    function, inputs = operator.on(target, 1), operator.inputs(1, device=target.device)
    with recorded_in():
        expected = [function(*inputs) for _ in range(2)]
    forbid_python(monkeypatch)
    with torch.inference_mode():
        inferred = function(*inputs)
    assert_same_bits([inferred, function(*[t.requires_grad_() for t in inputs])], expected)


def test_arguments_that_share_a_storage_or_lose_their_alignment(target):
    def sample(image, grid):
        return inbounds.grid_sample(image, grid, align_corners=True, backend="triton")

    both = torch.rand(17, device=target.device)
    image, grid, odd = (both[i : i + 8].view(1, 2, 2, 2) for i in (0, 8, 9))
    expected = [sample(image.clone(), g.clone()) for g in (grid, odd)]
    forget_plans()
    for _ in range(3):
        sample(image, grid)
    for _ in range(3):
        assert_same_bits([sample(image, grid.clone()), sample(image, odd)], expected)
