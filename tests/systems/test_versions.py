"""What happens with a torch or a Triton that is too old."""

import sys
from types import SimpleNamespace

import pytest
import torch

import inbounds
from inbounds._compat.versions import is_older
from inbounds.runtime import triton_health


@pytest.mark.parametrize(
    ("version", "expected"),
    [("2.3.1+cu121", True), ("2.4.0a0+git1", False), ("2.10.0", False), ("3.0", False)],
)
def test_releases_are_compared_as_numbers(version, expected):
    assert is_older(version, (2, 4)) == expected


def test_an_older_torch_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.3.1")
    with pytest.raises(ImportError, match=r"needs torch 2\.4 or later, and this is 2\.3\.1"):
        inbounds.ops.load()


def test_an_older_triton_is_an_obstacle_and_is_not_asked_to_compile(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", SimpleNamespace(__version__="3.1.0"))
    monkeypatch.setattr(triton_health, "HAS_TRITON", True)
    monkeypatch.setattr(triton_health, "tried", {})
    words = r"Triton is 3\.1\.0, and the kernels need 3\.6"
    with pytest.warns(RuntimeWarning, match=words):
        assert not triton_health.works_on(0)

    x = torch.ones(1, 2, 2, 2)
    with pytest.raises(inbounds.ArgumentError, match=words):
        inbounds.grid_sample(x, x, align_corners=True, backend="triton")
