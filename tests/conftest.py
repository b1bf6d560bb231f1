import os
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[1]
HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"
# Scripts that tests run in fresh interpreters import the package and the test problems.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(ROOT / "src"), str(ROOT), os.environ.get("PYTHONPATH")])
)

from hypothesis import settings  # noqa: E402

from tests.support import TARGETS, forget_tapes  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(autouse=True)
def seeded_and_poisoned(monkeypatch):
    """Seed PyTorch, and fill what `new_empty` hands out with junk, so unwritten elements show."""
    torch.manual_seed(0)
    forget_tapes()
    new_empty = torch.Tensor.new_empty

    def poisoned(self, *args, **kwargs):
        out = new_empty(self, *args, **kwargs)
        if type(out) is not torch.Tensor or torch.compiler.is_compiling():
            return out
        return out.fill_(float("nan") if out.is_floating_point() else 12345)

    monkeypatch.setattr(torch.Tensor, "new_empty", poisoned)


@pytest.fixture(params=TARGETS, ids=str)
def target(request):
    return request.param
