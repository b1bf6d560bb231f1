"""The names of `inbounds.diagnose`, which load when they are first used."""

import importlib
import pickle
import subprocess
import sys

import pytest

import inbounds.diagnose
from inbounds._base.moved import MOVED

MOVED_FROM_HERE = [name for name in MOVED if name.startswith("inbounds.diagnose.")]


@pytest.mark.parametrize("name", MOVED_FROM_HERE)
def test_a_moved_module_is_found_under_its_old_name(name):
    moved = importlib.import_module(MOVED[name])
    assert getattr(inbounds.diagnose, name.rpartition(".")[2]) is moved
    assert importlib.import_module(name) is moved


def test_modules_are_attributes_after_a_bare_import():
    source = """
import inbounds.diagnose as tools
assert tools.report.Finding is tools.Finding and tools.inquiry.diagnose is tools.diagnose
assert tools.isolation.Kind is tools.Kind and tools.detectors and tools.probe
"""
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_every_public_name_is_listed_and_can_be_pickled():
    assert set(inbounds.diagnose.__all__) <= set(dir(inbounds.diagnose))
    for name in inbounds.diagnose.__all__:
        value = getattr(inbounds.diagnose, name)
        assert pickle.loads(pickle.dumps(value)) is value


@pytest.mark.parametrize("name", ["absent", "absent.deeper", "__wrapped__"])
def test_an_unknown_name_is_an_attribute_error(name):
    assert not hasattr(inbounds.diagnose, name)
