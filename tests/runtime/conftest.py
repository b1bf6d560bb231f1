import pytest
import torch


@pytest.fixture
def device():
    """Where Triton's kernels can run here."""
    return "cuda" if torch.cuda.is_available() else "cpu"
