"""`inbounds run` on a command that starts another installation of Python."""

import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest
import torch

from inbounds._compat.versions import OLDEST_TORCH
from inbounds.patching import startup

REPORT = """
import torch
is_patched = "inbounds" in torch.nn.functional.grid_sample.__code__.co_filename
print(is_patched, torch.are_deterministic_algorithms_enabled(), torch.initial_seed() == 7)
"""


@pytest.fixture
def packages(tmp_path, monkeypatch):
    """The empty site-packages folder of a new environment."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)
    venv.create(tmp_path / "other env", symlinks=True)
    return Path(sysconfig.get_path("purelib", "posix_prefix", {"base": tmp_path / "other env"}))


def run(packages, source):
    command = [packages.parents[2] / "bin" / "python", "-c", source]
    variables = startup.environment(deterministic=True, seed=7)
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("has_another_copy", [False, True])
def test_it_is_patched_by_this_copy(packages, has_another_copy):
    (packages / "torch.pth").write_text(str(Path(torch.__file__).parents[1]))
    if has_another_copy:
        (packages / "inbounds.py").write_text("raise RuntimeError('the other copy was imported')")
    assert run(packages, REPORT).stdout == "True True True\n"


def test_one_without_torch_runs_without_a_word(packages):
    done = run(packages, "print('done')")
    assert (done.stdout, done.stderr) == ("done\n", "")


@pytest.mark.parametrize("releases_behind", [0, 1])
def test_too_old_a_torch_runs_unpatched_and_is_named(packages, releases_behind):
    version = f"{OLDEST_TORCH[0]}.{OLDEST_TORCH[1] - releases_behind}.1+cpu"
    (packages / "torch.py").touch()
    (about := packages / f"torch-{version}.dist-info").mkdir()
    (about / "METADATA").write_text(f"Name: torch\nVersion: {version}\n")

    done = run(packages, "import sys; print('inbounds' in sys.modules)")

    assert done.stdout == f"{not releases_behind}\n"
    assert ("other env/bin/python runs unpatched" in done.stderr) == bool(releases_behind)
