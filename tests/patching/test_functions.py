"""Rows for functions and methods of every shape that a library may have."""

import importlib
import inspect
import traceback

import pytest
import torch

import inbounds
from inbounds.patching.rows import FunctionRoute
from tests.patching.helpers import always

LIBRARY = """
import functools, torch
from math import hypot

def every_kind(a, /, b=2, *rest, c=3, **more):
    return "theirs", a, b, rest, c, more

def decorator(function):
    @functools.wraps(function)
    def wrapper(*args): return "decorated", function(*args)
    return wrapper

@decorator
def decorated(x): return "theirs"

class Base:
    def inherited(self, x): return "theirs"
    def extended(self, x): return "theirs"

class Child(Base):
    def extended(self, x): return super().extended(x)
    @staticmethod
    def static(x): return "theirs"
    @classmethod
    def of_class(cls, x): return "theirs"

class Layer(torch.nn.Module):
    def forward(self, x): return x + 1
"""


@pytest.fixture
def library(packages):
    packages("library.py", LIBRARY)
    return importlib.import_module("library")


def positive(*args, **kwargs):
    return args[-1] > 0


def test_every_kind_of_parameter_reaches_both_sides(library, table):
    def ours(a, /, b=0, *rest, c=0, backend="auto", **more):
        return "ours", a, b, rest, c, more

    table(FunctionRoute("f", "library:every_kind", ours=ours, when=lambda a, *_, **__: a))
    function = library.every_kind
    with inbounds.patch() as patch:
        for a, side in enumerate(["theirs", "ours"]):
            assert function(a) == (side, a, 2, (), 3, {})
            assert function(a, 4, 5, c=6, d=7) == (side, a, 4, (5,), 6, {"d": 7})
    assert patch.calls["f"] == 2


@pytest.mark.parametrize(
    ("method", "ours"),
    [
        ("inherited", lambda self, x: "ours"),
        ("extended", lambda self, x: "ours"),
        ("static", lambda x: "ours"),
        ("of_class", lambda x: "ours"),
    ],
)
def test_a_method_is_routed_and_its_base_class_is_not(library, table, method, ours):
    table(FunctionRoute("f", f"library:Child.{method}", ours=ours, when=positive))
    before, child, base = dict(vars(library.Child)), library.Child(), library.Base()
    with inbounds.patch():
        assert [getattr(child, method)(x) for x in (1, -1)] == ["ours", "theirs"]
        assert base.inherited(1) == base.extended(1) == "theirs"
    assert getattr(child, method)(1) == "theirs" and vars(library.Child) == before


def test_a_compiled_extensions_function_is_routed(library, table):
    table(FunctionRoute("f", "library:hypot", ours=lambda *_: "ours", when=positive))
    original = library.hypot
    with inbounds.patch():
        assert (library.hypot(3, 4), library.hypot(3, -4)) == ("ours", 5)
    assert library.hypot is original


def test_undo_leaves_an_attribute_that_was_replaced_since(library, table):
    table(FunctionRoute("f", "library:hypot", ours=lambda *_: "ours"))
    with inbounds.patch():
        library.hypot = max
    assert library.hypot is max


def test_a_decorator_keeps_running(library, table):
    table(FunctionRoute("f", "library:decorated", ours=lambda x: "ours"))
    with inbounds.patch():
        assert library.decorated(1) == ("decorated", "ours")


@pytest.mark.parametrize(
    ("target", "complaint"), [("decorated", r"takes \['x'\]"), ("Gone.f", "is missing")]
)
def test_an_unknown_target_is_an_error_unless_the_row_is_optional(
    library, table, target, complaint
):
    table(FunctionRoute("f", f"library:{target}", ours=lambda y: "ours"))
    with pytest.raises(RuntimeError, match=complaint):
        inbounds.patch()
    table(FunctionRoute("f", f"library:{target}", ours=lambda y: "ours", optional=True))
    with inbounds.patch() as patch:
        assert patch.patched == () and library.decorated(1) == ("decorated", "theirs")


def test_torchscript_keeps_a_layers_own_forward(library, table):
    table(FunctionRoute("f", "library:Layer.forward", ours=lambda self, x: x + 2, when=always))
    x = torch.zeros(())
    with inbounds.patch():
        assert "x + 1" in inspect.getsource(library.Layer.forward)
        assert (library.Layer()(x), torch.jit.script(library.Layer())(x)) == (2, 1)


def test_a_traceback_shows_the_route(library, table):
    table(FunctionRoute("f", "library:Child.static", ours=lambda x: 1 / x))
    with inbounds.patch(), pytest.raises(ZeroDivisionError) as caught:
        library.Child.static(0)
    frame = traceback.extract_tb(caught.tb)[1]
    assert frame.name == "static" and "inbounds route" in frame.filename and frame.line
