import pytest

from tests.contract.problems import OPERATORS, PROBLEMS


@pytest.fixture(params=PROBLEMS, ids=str)
def problem(request):
    return request.param


@pytest.fixture(params=OPERATORS, ids=str)
def operator(request):
    return request.param
