import contextlib
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from inbounds.patching.conditions import on_cuda
from inbounds.runtime import backends, triton_health
from tests.patching.helpers import ON_CPU


@pytest.fixture(autouse=True)
def nothing_tried(monkeypatch):
    monkeypatch.delenv("INBOUNDS_BACKEND", raising=False)
    monkeypatch.setattr(triton_health, "tried", {})
    monkeypatch.setattr(triton_health, "_warned", set())


@pytest.fixture
def machine(monkeypatch):
    """A healthy GPU as the probe sees it, for a test to spoil. Tensors go on its `device`.

    Where there is no GPU, the CPU stands in for CUDA and the interpreter for the kernels.
    """
    cuda = SimpleNamespace(
        is_available=lambda: True,
        device_count=lambda: 1,
        get_device_capability=lambda device: (9, 0),
        device=lambda device: contextlib.nullcontext(),
    )
    monkeypatch.setattr(triton_health, "torch", SimpleNamespace(cuda=cuda))
    monkeypatch.setattr("inbounds._compat.triton_build.BUILDS_EACH_LAUNCHER", False)
    monkeypatch.setattr("inbounds.runtime.empty_kernel.launch", launch := mock.Mock())
    if torch.cuda.is_available():
        return SimpleNamespace(cuda=cuda, launch=launch, device="cuda")

    code = backends.uses_triton.__code__
    names = tuple("is_cpu" if name == "is_cuda" else name for name in code.co_names)
    monkeypatch.setattr(backends.uses_triton, "__code__", code.replace(co_names=names))
    monkeypatch.setattr(on_cuda, "__code__", ON_CPU)
    return SimpleNamespace(cuda=cuda, launch=launch, device="cpu")
