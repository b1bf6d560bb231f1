"""What was released keeps working, and what users stored with it still opens.

Each folder here is named after a released commit, and was written by `store.py` with that code.
"""

import importlib
import json
import os
import pickle
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from inbounds.diagnose import Report
from tests.released import surface
from tests.released.modules import MODULES
from tests.released.store import full_report
from tests.support import recent_torch

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.json"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def pinned(release):
    return json.loads((release / "surface.json").read_text())


def still_callable(before, now):
    """Whether every call that fitted the parameters `before` means the same `now`."""
    positional = [p for p in before if p.startswith("POSITIONAL")]
    added = [p for p in now if p not in before]
    optional = all("=" in p or p.startswith("VAR") for p in added)
    return now[: len(positional)] == positional and set(before) <= set(now) and optional


def test_a_changed_signature_is_noticed():
    before = surface.parameters(lambda a, b=1, *, c=2: None)
    assert still_callable(before, surface.parameters(lambda a, b=1, d=0, *, e=0, c=2: None))
    for changed in (
        lambda a, d=0, b=1, *, c=2: None,
        lambda a, b=0, *, c=2: None,
        lambda a, b=1: None,
        lambda a, b=1, *, c=2, d: None,
    ):
        assert not still_callable(before, surface.parameters(changed))


def test_names_and_signatures(pinned):
    now = surface.signatures()
    assert not pinned["signatures"].keys() - now.keys()
    for name, before in pinned["signatures"].items():
        assert still_callable(before or [], now[name] or []), f"{name}: {before} is {now[name]}"


def test_each_name_is_still_found_in_the_module_that_defined_it(pinned):
    for name, home in pinned["homes"].items():
        found = getattr(importlib.import_module(home), name.rpartition(".")[2])
        assert found is pkgutil.resolve_name(":".join(name.rsplit(".", 1)))


def test_flags(pinned):
    for command, flags in pinned["flags"].items():
        assert set(flags) <= set(surface.flags(command))


def test_schemas_of_the_registered_ops(pinned):
    assert pinned["schemas"].items() <= surface.schemas().items()


def test_a_report_opens_whole(release):
    text = (release / "report.json").read_text()
    report = Report.from_json(text)
    assert report == full_report()
    assert "model.table" in str(report) and report.exit_code == json.loads(text)["exit_code"]


def test_pickled_results_open(release):
    report, outcome = pickle.loads((release / "results.pickle").read_bytes())
    assert report == full_report()
    assert (outcome.kind, outcome.log) == ("clean", "done\n")


@pytest.mark.parametrize("name", MODULES)
def test_a_checkpoint_and_a_whole_model_give_the_same_output(release, name):
    stored = torch.load(release / f"{name}.pt")
    fresh = MODULES[name][0]()
    fresh.load_state_dict(stored["checkpoint"])
    whole = torch.load(release / f"{name}.whole.pt", weights_only=False)
    for module in (fresh, whole):
        torch.testing.assert_close(module(*stored["inputs"]), stored["output"])
        torch.testing.assert_close(module.state_dict(), stored["checkpoint"], rtol=0, atol=0)


def test_a_pickled_grid_keeps_its_box_when_it_is_cast_or_compiled(release):
    stored = torch.load(release / "BoundedSparseDenseGrid.pt")
    whole = torch.load(release / "BoundedSparseDenseGrid.whole.pt", weights_only=False)
    compiled = torch.compile(whole.float(), backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(*stored["inputs"]), stored["output"])


@pytest.mark.slow
@pytest.mark.parametrize("imports", ["inbounds, torch", "torch, inbounds"])
@recent_torch
def test_an_exported_program_finds_its_ops_after_a_bare_import(release, imports):
    script = f"""
import {imports}
stored = torch.load("program.pt")
program = torch.export.load("program.pt2")
assert str(program.graph).count("torch.ops.inbounds") == 5
torch.testing.assert_close(program.module()(*stored["inputs"]), stored["output"])
"""
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=release,
        env=os.environ | {"TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
