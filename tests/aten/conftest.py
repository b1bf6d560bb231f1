import functools

import pytest

from tests.aten.switch import switched_on
from tests.support import TRITON_TARGETS


@pytest.fixture(params=TRITON_TARGETS, ids=str)
def device(request):
    return request.param.device


@pytest.fixture
def reached():
    """The targets of the rows that have taken a call."""
    return set()


@pytest.fixture
def repeatable(device, reached):
    """A context manager: the switch and PyTorch's flag."""
    return functools.partial(switched_on, device, reached)
