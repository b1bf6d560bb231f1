import importlib
import sys
from importlib.machinery import PathFinder

import pytest
import torch

from inbounds.patching import routes, switch
from inbounds.patching.conditions import on_cuda
from inbounds.runtime.operator import Operator
from tests.patching.helpers import ON_CPU
from tests.support import DEVICES


@pytest.fixture(autouse=True)
def seeded_and_poisoned():
    """Overrides the fixture that patches Tensor, which the compiler would trace."""
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def switch_left_off():
    """So that a test that fails with the switch on does not fail the next ones."""
    yield
    for handle in list(switch._live):
        handle.undo()


@pytest.fixture(params=DEVICES)
def device(request, monkeypatch):
    """A device whose calls are routed. The CPU stands in for CUDA."""
    if request.param == "cpu":
        monkeypatch.setattr(on_cuda, "__code__", ON_CPU)
    return request.param


@pytest.fixture
def x(device):
    return torch.randn(2, 3, 6, 6, device=device)


@pytest.fixture(autouse=True)
def repeatable_convolutions():
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


@pytest.fixture
def routed(monkeypatch):
    """The names of our operators, as they are called."""
    calls, call = [], Operator.__call__

    def noting(self, *arguments):
        calls.append(self.name)
        return call(self, *arguments)

    monkeypatch.setattr(Operator, "__call__", noting)
    return calls


@pytest.fixture
def table(monkeypatch):
    """Call it with rows, to put them in place of the table of routes."""
    return lambda *rows: monkeypatch.setattr(routes, "ROUTES", rows)


@pytest.fixture
def packages(tmp_path, monkeypatch):
    """Hides the real libraries. Files written through it can be imported instead."""
    hidden = {"DCNv3", "DCNv4", "MultiScaleDeformableAttention", "ash", "library"}
    hidden |= {"groundingdino", "mmcv", "transformers"}

    def imported():
        return [name for name in sys.modules if name.partition(".")[0] in hidden]

    for name in imported():
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    find_spec = PathFinder.find_spec

    def find_only_here(name, path=None, target=None):
        return find_spec(name, [str(tmp_path)] if name in hidden else path, target)

    monkeypatch.setattr(PathFinder, "find_spec", staticmethod(find_only_here))

    def write(path, text):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
        importlib.invalidate_caches()

    yield write
    for name in imported():
        del sys.modules[name]
