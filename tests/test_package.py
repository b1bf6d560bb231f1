"""The package as a whole: what it needs, what it compiles to, and which way its imports point."""

import re
from pathlib import Path

import pytest

import inbounds
from inbounds.diagnose import isolate
from tests.conftest import ROOT
from tests.support import SCRIPTS

SOURCES = sorted(Path(inbounds.__file__).parent.rglob("*.py"))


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


@pytest.mark.parametrize(("capability", "dtype"), [(90, "float32"), (80, "bfloat16")])
def test_every_kernel_compiles_and_new_sizes_compile_nothing(capability, dtype):
    environment = {"TRITON_INTERPRET": None, "CUDA_VISIBLE_DEVICES": ""}
    outcome = isolate(
        SCRIPTS / "compile_kernels.py", capability, dtype, env=environment, timeout=1200
    )
    assert outcome.kind == "clean", outcome.log
    declared = {n for path in SOURCES for n in re.findall(r"@kernel\ndef (\w+)", path.read_text())}
    assert set(re.search("^compiled: (.*)", outcome.log, re.MULTILINE)[1].split()) == declared
    assert "recompiled: 0" in outcome.log


@pytest.mark.parametrize(("page", "printed"), [("README.md", "True"), ("book/use.md", "")])
def test_the_pages_examples_run(page, printed, tmp_path):
    text = (ROOT / page).read_text(encoding="utf-8")
    examples = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    (script := tmp_path / "examples.py").write_text("\n".join(examples))
    outcome = isolate(script)
    assert examples and outcome.kind == "clean" and printed in outcome.log, outcome.log
