import gc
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

from inbounds._compat import memory  # noqa: E402
from inbounds.runtime.triton_health import missing_or_old  # noqa: E402
from tests.poison import poisoned  # noqa: E402
from tests.support import TARGETS, forget_plans  # noqa: E402

if not missing_or_old():
    from tests.interpreter import speed_up

    speed_up()

# These import Triton, or are about nothing else.
NEED_TRITON = [
    "backends",
    *(f"contract/test_{name}.py" for name in ("addresses", "default_device", "out_of_memory")),
    *(f"runtime/test_{name}.py" for name in ("launches", "operator", "plan_cache")),
    "test_interpreter.py",
    "test_scatter.py",
]
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


class NeedsTriton(pytest.File):
    def collect(self):
        pytest.skip(missing_or_old().cause)


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makemodule(module_path, parent):
    needs_it = any(module_path.is_relative_to(ROOT / "tests" / name) for name in NEED_TRITON)
    return (
        NeedsTriton.from_parent(parent, path=module_path) if needs_it and missing_or_old() else None
    )


def pytest_collection_modifyitems(items):
    """Long tests go first and short ones last, so that the workers finish together."""
    if HAS_GPU:
        return
    ranks = {"runtime": 0, "ops": 2, "contract": 2, "test_scatter.py": 3}
    ranks = {ROOT / "tests" / name: rank for name, rank in ranks.items()}
    items.sort(key=lambda item: ranks.get(item.path, ranks.get(item.path.parent, 1)))
    gc.freeze()  # so that no collection walks through everything that was imported


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs a CUDA GPU")
    if item.get_closest_marker("triton") and (obstacle := missing_or_old()):
        pytest.skip(obstacle.cause)


@pytest.fixture(autouse=True)
def seeded_and_poisoned(monkeypatch):
    """Seed PyTorch, and fill what a launcher allocates with junk, so unwritten elements show."""
    torch.manual_seed(0)
    forget_plans()
    monkeypatch.setattr(memory, "allocator_for", poisoned(memory.allocator_for))


@pytest.fixture(params=TARGETS, ids=str)
def target(request):
    return request.param
