"""`patch()` and its handles: choosing routes, counting calls, and leaving no trace."""

import copy
import importlib
import inspect
import itertools
import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torchvision
from torch.nn import functional

import inbounds
from inbounds.patching.routes import ROUTES
from inbounds.patching.rows import FunctionRoute
from tests.patching.helpers import sample

FUNCTIONS = (functional.grid_sample, torchvision.ops.deform_conv2d)
GRID_SAMPLE = "torch.nn.functional.grid_sample"
DEFORM_CONV2D = "torchvision.ops.deform_conv.deform_conv2d"


def state():
    functions = [(f.__code__, dict(vars(f))) for f in FUNCTIONS]
    config = getattr(torch.compiler, "config", None)
    return (
        functions,
        list(sys.meta_path),
        getattr(config, "cache_key_tag", None),
        type(config).__name__,
    )


@pytest.fixture(autouse=True)
def no_trace():
    inbounds.patch().undo()  # whatever the first call imports may add finders
    before = state()
    yield
    assert state() == before


@pytest.fixture(autouse=True)
def switch_left_off(no_trace, switch_left_off):
    """Undo what a test left on, before looking for traces."""


def test_it_nests_and_is_undone_completely():
    signature = inspect.signature(functional.grid_sample)
    outer = inbounds.patch()
    patched = outer.patched
    with pytest.raises(KeyError), inbounds.patch() as inner:
        assert inner.patched == outer.patched and "grid_sample" in repr(inner)
        assert inspect.signature(functional.grid_sample) == signature
        assert pickle.loads(pickle.dumps(functional.grid_sample)) is FUNCTIONS[0]
        raise KeyError
    inner.undo()
    assert outer.patched == patched and {GRID_SAMPLE, DEFORM_CONV2D} <= set(patched)
    outer.undo()
    assert outer.patched == ()


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ({"only": "grid_sample"}, (GRID_SAMPLE,)),
        ({"only": ["deform_conv2d", "grid_sample"]}, (GRID_SAMPLE, DEFORM_CONV2D)),
        ({"skip": "grid_sample"}, (DEFORM_CONV2D,)),
        ({"only": {"deform_conv2d", "grid_sample"}, "skip": ("deform_conv2d",)}, (GRID_SAMPLE,)),
        ({"only": []}, ()),
    ],
)
def test_routes_are_chosen_by_name(selection, expected, table):
    table(*[route for route in ROUTES if route.name in ("grid_sample", "deform_conv2d")])
    with inbounds.patch(**selection) as patch:
        assert patch.patched == expected


@pytest.mark.parametrize("argument", ["only", "skip"])
@pytest.mark.parametrize("value", ["gridsample", ["grid_sample", "ash"], "", 3, [FUNCTIONS[0]]])
def test_an_unknown_name_is_refused_before_anything_changes(argument, value):
    before = state()
    with pytest.raises(inbounds.ArgumentError, match=f"`{argument}` has") as caught:
        inbounds.patch(**{argument: value})
    assert state() == before and all(repr(route.name) in str(caught.value) for route in ROUTES)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_a_route_is_on_while_any_handle_selects_it(order):
    selections = [{"grid_sample"}, {"deform_conv2d"}, {"grid_sample", "deform_conv2d"}]
    handles = [inbounds.patch(only=names) for names in selections]
    for done, index in enumerate(order, 1):
        handles[index].undo()
        on = set().union(*(selections[i] for i in order[done:]))
        assert {label.rpartition(".")[2] for label in handles[0].patched} == on


def test_a_handle_can_be_entered_again_and_within_itself(device):
    patch = inbounds.patch()
    for _ in range(2):
        with patch:
            with patch:
                sample(device)
            sample(device)
        sample(device)
        assert patch.patched == ()
    assert patch.calls["grid_sample"] == 4


def test_undo_inside_a_with_statement_acts_at_once():
    with inbounds.patch() as patch:
        patch.undo()
        assert patch.patched == ()
    with patch:
        assert GRID_SAMPLE in patch.patched
    assert patch.patched == ()


def test_each_handle_counts_the_calls_of_its_own_time_and_routes(device):
    with inbounds.patch() as outer:
        sample(device)
        with inbounds.patch(only="grid_sample") as inner, inbounds.patch(only="dcnv4") as other:
            sample(device)
            assert (outer.calls["grid_sample"], inner.calls["grid_sample"]) == (2, 1)
        sample(device)
    sample(device)
    assert +outer.calls == {"grid_sample": 3} and set(outer.calls) == {r.name for r in ROUTES}
    assert (dict(inner.calls), dict(other.calls)) == ({"grid_sample": 1}, {"dcnv4": 0})


@pytest.fixture
def add(table, packages):
    """A library's function, which gives 0 while it is routed."""
    packages("library.py", "def add(a, b): return a + b")
    table(FunctionRoute("add", "library:add", ours=lambda a, b: 0))
    return importlib.import_module("library").add


def test_no_call_is_lost_among_threads(add):
    def work(_):
        return sum(add(1, 1) + 0 * patch.calls["add"] + add(1, 1) for _ in range(1000))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with inbounds.patch() as patch, ThreadPoolExecutor(4) as pool:
            assert sum(pool.map(work, range(4))) == 0
    finally:
        sys.setswitchinterval(interval)
    assert patch.calls["add"] == 8000


def test_threads_that_switch_at_once_each_get_their_route(add):
    def work(_):
        with inbounds.patch():
            time.sleep(0.001)
            return add(1, 1)

    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(work, range(12))) == {0}
    assert add(1, 1) == 2


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda patch: pickle.loads(pickle.dumps(patch))]
)
def test_a_copy_of_a_handle_keeps_its_routes_and_counts_and_is_off(device, duplicate):
    with inbounds.patch(only="grid_sample") as patch:
        sample(device)
        twin = duplicate(patch)
        twin.undo()
        sample(device)
    assert patch.calls["grid_sample"] == 2 and twin.patched == ()
    with twin:
        sample(device)
        assert twin.patched == (GRID_SAMPLE,) and twin.calls["grid_sample"] == 2


def test_a_function_that_something_else_replaced_is_refused(monkeypatch):
    before = state()
    monkeypatch.setattr("torchvision.ops.deform_conv.deform_conv2d", lambda *args: None)
    with pytest.raises(RuntimeError, match="cannot patch it"):
        inbounds.patch()
    assert state() == before


def test_a_failure_half_way_leaves_the_other_handles_as_they_were(monkeypatch):
    monkeypatch.setattr("torchvision.ops.deform_conv.deform_conv2d", lambda *args: None)
    with inbounds.patch(only="dcnv4"):
        before = state()
        with pytest.raises(RuntimeError, match="cannot patch it"):
            inbounds.patch()
        assert state() == before
