"""The package as a whole: what it needs, and what importing it does."""

import re
import subprocess
import sys

import pytest

import inbounds
from inbounds.diagnose import isolate
from tests.conftest import ROOT


@pytest.mark.slow
def test_it_needs_nothing_but_torch_and_leaves_cuda_alone(tmp_path):
    script = tmp_path / "bare.py"
    script.write_text("""
import sys
sys.modules.update(dict.fromkeys(["triton", "torchvision", "matplotlib"]))
import torch, inbounds
assert not torch.cuda.is_initialized()
for device in ["cpu"] + ["cuda"] * torch.cuda.is_available():
    x = torch.ones(1, 2, 2, 2, device=device, requires_grad=True)
    inbounds.grid_sample(x, x * 0, align_corners=True).sum().backward()
    assert x.grad.sum() == 8
inbounds.grid_sample(x, x, align_corners=True, backend="triton")
""")
    outcome = isolate(script)
    assert "Triton is not installed" in outcome.reason, outcome.log


def in_a_fresh_process(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_help_loads_no_torch():
    code = """
import atexit, runpy, sys
atexit.register(lambda: print("torch" in sys.modules))
sys.argv[1:] = ["--help"]
runpy.run_module("inbounds", run_name="__main__")
"""
    assert re.fullmatch("usage: inbounds.*False\n", in_a_fresh_process(code), re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize(
    "first",
    [
        "from inbounds import *",
        "import inbounds._compat.autograd",
        "import inbounds.runtime.operator",
        "import inbounds.reference.rows",
        pytest.param("import inbounds.scatter.methods", marks=pytest.mark.triton),
        "import inbounds.ops.sparse_grid.blocks",
    ],
)
def test_any_module_can_be_the_one_that_brings_torch(first):
    code = f"{first}\nimport torch\nprint(torch.ops.inbounds.sparse_grid)"
    assert in_a_fresh_process(code) == "inbounds.sparse_grid\n"


def test_the_public_names_are_those_of_the_operators_folders():
    assert set(inbounds.ops.load()) <= set(inbounds.__all__) <= set(dir(inbounds))
    assert all(getattr(inbounds, name) for name in inbounds.__all__)
    assert not hasattr(inbounds, "no_such_name")


@pytest.mark.slow
@pytest.mark.parametrize(("page", "printed"), [("README.md", "True"), ("book/use.md", "")])
def test_the_pages_examples_run(page, printed, tmp_path):
    text = (ROOT / page).read_text(encoding="utf-8")
    examples = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    (script := tmp_path / "examples.py").write_text("\n".join(examples))
    outcome = isolate(script, env={"MPLBACKEND": "agg"})
    assert examples and outcome.kind == "clean" and printed in outcome.log, outcome.log
