import pytest
import torch

from inbounds.ops.operator import Operator
from inbounds.patching import routes
from tests.support import DEVICES


@pytest.fixture(autouse=True)
def seeded_and_poisoned():
    """Overrides the fixture that patches Tensor, which the compiler would trace."""
    torch.manual_seed(0)


@pytest.fixture(params=DEVICES)
def device(request, monkeypatch):
    """A device whose calls are routed. The CPU stands in for CUDA."""
    if request.param == "cpu":
        monkeypatch.setattr(routes, "is_ours", lambda *tensors: True)
    return request.param


@pytest.fixture
def routed(monkeypatch):
    """The names of our operators, as they are called."""
    calls, call = [], Operator.__call__

    def noting(self, *arguments):
        calls.append(self.name)
        return call(self, *arguments)

    monkeypatch.setattr(Operator, "__call__", noting)
    return calls
