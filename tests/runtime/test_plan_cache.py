"""Which calls get a plan, and which plans are kept."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from inbounds.runtime import plan_cache
from inbounds.runtime.launch import launch
from inbounds.runtime.plan import Allocate, Call, Plan, Refusal
from inbounds.runtime.plan_cache import PlanCache
from tests.poison import poisoned
from tests.runtime.toy_kernels import multiply_kernel


def bare_launch(x):
    out = torch.empty_like(x)
    multiply_kernel[(len(x),)](out, x, x)
    return out


def square(x):
    out = torch.empty_like(x)
    launch(multiply_kernel, len(x), out_ptr=out, a_ptr=x, b_ptr=x)
    return out


OUTSIDE = {}
NOT_REPLAYABLE = {
    "a bare launch": bare_launch,
    "tolist": lambda x: x + sum(x.tolist()),
    "item": lambda x: x + x[0].item(),
    "a branch": lambda x: x + 1 if x[0] > 2 else x - 1,
    "numpy": lambda x: x + float(x.cpu().numpy().sum()),
    "printing": lambda x: x + len(str(x)),
    "nonzero": lambda x: x + len((x > 2).nonzero()),
    "a boolean index": lambda x: x[x > 2],
    "unique": lambda x: x.clamp(max=3).unique(),
    "a slice by value": lambda x: x[: x[0].long()].clone(),
    "a split by value": lambda x: x.tensor_split(x[:1].long().cpu())[0].clone(),
    "equal": lambda x: x + torch.equal(x, x.clamp(max=4)),
    "the offset in its storage": lambda x: x + x.storage_offset(),
    "a global tensor": lambda x: x * OUTSIDE["factor"],
    "other bits": lambda x: square(x.view(torch.int32)),
    "a list of tensors": lambda x: torch.cat([x, x]),
}


def only_plan(cache):
    (entry,) = cache.entries.values()
    return entry.plan


@pytest.mark.parametrize("name", NOT_REPLAYABLE)
def test_a_launcher_that_cannot_be_replayed_is_refused_and_stays_right(name, device):
    function = NOT_REPLAYABLE[name]
    cache = PlanCache(function, ["x"])
    for call in range(5):
        OUTSIDE["factor"] = torch.tensor(call, device=device)
        x = (torch.arange(24.0, device=device) - 3 * call)[4 * call :][:4]
        assert cache(x).equal(function(x))
    assert isinstance(only_plan(cache), Refusal)


def test_a_plan_is_data_that_holds_no_tensor(device):
    cache = PlanCache(lambda x: square(x + 1)[1:], ["x"])
    for call in range(4):
        x = torch.arange(4.0, device=device) + call
        assert cache(x).equal((x + 1).square()[1:])
    (add, freed), (allocate, _), _ = only_plan(cache).steps
    assert isinstance(add, Call) and freed == (0,)
    assert allocate == Allocate((4,), (1,), torch.float32, on_gpu=device == "cuda")

    gone = weakref.ref(x.untyped_storage())
    del x
    gc.collect()
    assert gone() is None


def test_an_error_while_recording_leaves_nothing_behind(device):
    def fails_once(x):
        if outcomes.pop(0):
            raise MemoryError
        return x + 1

    outcomes, cache, x = [0, 1, 0], PlanCache(fails_once, ["x"]), torch.ones(2, device=device)
    cache(x)
    with pytest.raises(MemoryError):
        cache(x)
    assert cache(x).equal(x + 1) and isinstance(only_plan(cache), Plan)


class Counting:
    """A cache with room for four plans."""

    def __init__(self, device):
        self.device, self.in_python = device, []
        self.cache = PlanCache(lambda x: self.in_python.append(len(x)) or x + 1, ["x"])

    def without_a_plan(self, sizes):
        self.in_python.clear()
        for size in sizes:
            assert self.cache(torch.zeros(size, device=self.device)).sum() == size
        assert len(self.cache.entries) <= 4
        return self.in_python.copy()


@pytest.fixture
def small(monkeypatch, device):
    monkeypatch.setattr(plan_cache, "PLANS_KEPT", 4)
    monkeypatch.setattr(plan_cache, "SHAPES_REMEMBERED", 8)
    return Counting(device)


def test_the_least_recently_used_plan_makes_room(small):
    small.without_a_plan([1, 2, 3, 4] * 2 + [1, 3, 4])
    assert small.without_a_plan([5, 5, 5]) == [5, 5]
    assert small.without_a_plan([1, 2, 3, 4, 5]) == [2]


def test_a_loop_over_one_shape_too_many_still_plays_the_others(small):
    small.without_a_plan([1, 2, 3, 4, 5] * 2)
    assert small.without_a_plan([1, 2, 3, 4, 5] * 3) == [5] * 3


def test_shapes_that_come_once_evict_nothing_and_are_forgotten(small):
    small.without_a_plan([1, 1, *range(10, 50)])
    assert small.without_a_plan([1, 10, 10, 10]) == [10, 10]


def test_threads_can_share_a_cache(small):
    def work(seed):
        sizes = torch.randint(1, 8, (150,), generator=torch.Generator().manual_seed(seed)).tolist()
        return [int(small.cache(torch.zeros(n, device=small.device)).sum()) for n in sizes] == sizes

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


@pytest.mark.parametrize(
    "allocate",
    [
        torch.empty_like,
        lambda x: x.new_empty(3),
        lambda x: torch.empty(3),
        lambda x: torch.empty_strided((3,), (1,)),
    ],
)
def test_the_suite_poisons_every_kind_of_allocation(allocate):
    assert poisoned(allocate)(torch.zeros(3)).isnan().all()
