"""A benchmark must not time a wrong result."""

import pytest
import torch

from benchmarks.__main__ import verify


@pytest.mark.parametrize("wrong", [1.1, float("nan")])
def test_the_benchmark_refuses_a_wrong_result(wrong):
    want, got = torch.ones(5000), torch.ones(5000)
    verify([got], [want], 2e-3)
    got[7] = wrong
    with pytest.raises(AssertionError, match="the output differs"):
        verify([got], [want], 2e-3)
