"""Twelve bugs and six healthy scripts, written without sight of the detectors."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from inbounds.diagnose import diagnose

TRIAL = Path(__file__).with_name("trial")
EXPECTED = json.loads((TRIAL / "expected.json").read_text())
pytestmark = [pytest.mark.gpu, pytest.mark.slow]


def diagnosed(script):
    if "native.extension()" in script.read_text():  # or each run would compile it anew
        build = [sys.executable, "-c", "import native; native.extension()"]
        subprocess.run(build, cwd=TRIAL, check=True)
    report = diagnose(script, progress=None, seconds=60)
    print(report, report.runs, sep="\n")
    return report


@pytest.mark.parametrize("name", EXPECTED)
def test_the_offending_tensor_and_its_line_are_named(name):
    expected = EXPECTED[name]
    for module in expected.get("needs", ()):
        pytest.importorskip(module)
    finding = diagnosed(TRIAL / "bugs" / name).finding
    assert finding and finding.kind == expected["kind"]
    # Only a raw launch's pointers are seen, so its drift is never certain.
    assert finding.sure == ((expected["kind"], expected["kernel"]) != ("drift", "raw kernel"))
    endings = tuple(f".{known}" for known in expected["names"])
    assert any(f".{path}".endswith(endings) for path in finding.tensor.names)
    assert any(expected["line"] in site.source for site in finding.call.stack)
    if "value" in expected:
        assert (finding.value, list(finding.position)) == (expected["value"], expected["position"])


@pytest.mark.parametrize("script", sorted(TRIAL.glob("healthy/*.py")), ids=lambda path: path.name)
def test_a_healthy_script_is_cleared_by_every_detector(script):
    report = diagnosed(script)
    unclear = {check.detector: check.detail for check in report.checks if check.status != "clear"}
    if script.name == "unseeded_policy.py":  # it means to differ, and that is said
        assert "two runs have different weights" in unclear.pop("drift")
    assert report.exit_code == 0 and not unclear


@pytest.mark.parametrize(
    ("call", "message"),
    [("x * scale", "same device"), ("multiply[(1,)](x, scale)", "cpu tensor?")],
    ids=["PyTorch", "Triton"],
)
def test_a_host_tensor_that_is_refused_without_a_fault_is_named_too(tmp_path, call, message):
    (script := tmp_path / "script.py").write_text(f"""
import torch, triton, triton.language as tl
@triton.jit
def multiply(values, factors):
    at = tl.arange(0, 8)
    tl.store(values + at, tl.load(values + at) * tl.load(factors + at))
x, scale = torch.ones(8, device="cuda"), torch.ones(8)
{call}
""")
    finding = diagnosed(script).finding
    assert finding and finding.kind == "wrong device" and finding.sure
    assert finding.tensor.names == ("scale",) and message in finding.what
