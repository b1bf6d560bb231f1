"""The operator contract: tensors with more than 2^31 elements."""

import pytest
import torch

from tests.contract.problems import HUGE

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("most of the memory")]


@pytest.fixture(autouse=True)
def room():
    if torch.cuda.get_device_properties().total_memory < 40e9:
        pytest.skip("needs a GPU with 40 GB")
    yield
    torch.cuda.empty_cache()


@pytest.mark.parametrize("name", HUGE)
def test_the_end_of_a_huge_tensor_is_as_it_is_alone(name):
    HUGE[name]()
