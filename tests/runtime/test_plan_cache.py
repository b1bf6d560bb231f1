"""Which calls share a plan, and which plans are kept."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import inbounds
from inbounds.runtime.launch import launch
from inbounds.runtime.plans import cache as plan_cache
from inbounds.runtime.plans.cache import PlanCache
from tests.runtime.toy_kernels import multiply, multiply_kernel


def square(x):
    return [multiply(torch.empty_like(x), x, x)]


def bare_launch(x):
    multiply_kernel[(x.numel(),)](x, x, x)


OUTSIDE = torch.ones(4)
NOT_TRACEABLE = {
    "a bare launch": bare_launch,
    "tolist": lambda x: x.tolist(),
    "a branch on a value": lambda x: x[0] > 2,
    "a boolean index": lambda x: x[OUTSIDE > 2],
    "a global tensor": lambda x: x.clone().add_(OUTSIDE),
    "a list of tensors": lambda x: torch.cat([x, x]),
    "returning its input": lambda x: [x],
    "returning a view": lambda x: [x.clone()[1:]],
}


@pytest.mark.parametrize("name", NOT_TRACEABLE)
def test_a_launcher_that_a_plan_could_not_follow_fails_at_once(name, device):
    cache = PlanCache(NOT_TRACEABLE[name], ["x"])
    with pytest.raises((AttributeError, TypeError, RuntimeError)):
        cache((torch.ones(4, device=device),), ())
    assert cache.entries == []


def test_one_plan_fits_every_size_and_holds_no_tensor(device):
    cache = PlanCache(square, ["x"])
    for size in (4, 1, 7, 4):
        x = torch.arange(size, device=device) + 0.5
        assert cache((x,), ())[0].equal(x * x)
    assert len(cache.entries) == 1

    gone = weakref.ref(x.untyped_storage())
    del x
    gc.collect()
    assert gone() is None


def test_another_dtype_layout_or_alignment_gets_a_plan_of_its_own(device):
    cache, x = PlanCache(square, ["x"]), torch.arange(8.0, device=device)
    for plans, other in enumerate([x, x.double(), x[::2], x[1:], x.view(2, 4)], start=1):
        assert cache((other,), ())[0].equal(other * other) and len(cache.entries) == plans


def test_an_error_while_tracing_leaves_nothing_behind(device):
    def fails_once(x):
        if outcomes.pop():
            raise MemoryError
        return square(x)

    outcomes, cache, x = [0, 1], PlanCache(fails_once, ["x"]), torch.ones(2, device=device)
    with pytest.raises(MemoryError):
        cache((x,), ())
    assert cache((x,), ())[0].equal(x) and len(cache.entries) == 1


def test_a_launch_past_32_bits_is_refused_before_anything_runs(device):
    def too_many(x):
        launch(multiply_kernel, x.numel() << 30, out_ptr=x, a_ptr=x, b_ptr=x)

    with pytest.raises(inbounds.ArgumentError, match="`programs` would be 2147483648"):
        PlanCache(too_many, ["x"])((torch.ones(2, device=device),), ())


@pytest.fixture
def traced_among(monkeypatch, device):
    """With room for four plans, each for one size: the sizes that had to be traced."""
    monkeypatch.setattr(plan_cache, "PLANS_KEPT", 4)
    traced = []
    cache = PlanCache(lambda x: traced.append(len(x)) or [x.clone()], ["x"])

    def call(sizes):
        before = len(traced)
        for size in sizes:
            assert cache((torch.ones(size, device=device),), ())[0].sum() == size
        assert len(cache.entries) <= 4
        return traced[before:]

    return call


def test_the_oldest_plan_makes_room(traced_among):
    assert traced_among([1, 2, 3, 4] * 2) == [1, 2, 3, 4]
    assert traced_among([5, 5, 2, 3, 4, 1]) == [5, 1]


def test_threads_can_share_a_cache(traced_among):
    def work(seed):
        sizes = torch.randint(1, 8, (150,), generator=torch.Generator().manual_seed(seed))
        return traced_among(sizes.tolist())

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def test_the_suite_poisons_what_a_launcher_allocates(device):
    cache = PlanCache(lambda x: [torch.empty_like(x), x.new_empty(3)], ["x"])
    assert all(t.isnan().all() for t in cache((torch.zeros(3, device=device),), ()))
