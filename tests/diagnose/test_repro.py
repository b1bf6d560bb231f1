"""`--repro`: a script and its tensors, which fail without the user's code or ours."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import inbounds
from inbounds.diagnose import diagnose
from inbounds.diagnose.detectors.table import DETECTORS
from inbounds.diagnose.model.findings import OPERATOR
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.names import Names
from inbounds.diagnose.repro import saving, spelling
from tests.diagnose.examples import PRELUDE


def only(*names):
    return [each.skip_name for each in DETECTORS if each.skip_name not in (None, *names)]


def imports(script):
    nodes = ast.walk(ast.parse(Path(script).read_text()))
    statements = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    return {getattr(node, "module", node.names[0].name).partition(".")[0] for node in statements}


@pytest.mark.slow
def test_it_fails_alike_after_being_moved_and_holds_only_the_batch(diagnosis, tmp_path):
    source = """
import torch
labels = torch.zeros(100_000, dtype=torch.long); labels[50_002] = 7
batch = {"a\\nraise SystemExit(0) # \\"\\"\\"": labels[50_000:50_004]}
torch.nn.functional.cross_entropy(torch.randn(4, 3), *batch.values())
"""
    report = diagnosis(source, skip=only(), repro="new folder/bug")
    assert report.repro.confirmed and "new folder/bug/repro.py" in str(report), report
    assert imports(report.repro.script) == {"pathlib", "torch"}

    moved = (tmp_path / "new folder/bug").rename(tmp_path / "moved")
    (tmp_path / "script.py").unlink()
    assert sorted(os.listdir(moved)) == ["repro.py", "tensors.pt"]
    assert (moved / "tensors.pt").stat().st_size < 10_000
    done = subprocess.run(
        [sys.executable, "-I", moved / "repro.py"], capture_output=True, text=True
    )
    assert done.stderr.endswith("IndexError: Target 7 is out of bounds.\n")


@pytest.mark.slow
@pytest.mark.triton
def test_a_nan_from_a_triton_kernel_takes_its_helpers_and_constants_along(diagnosis):
    source = """
import torch, triton, triton.language as tl
SHIFT = tl.constexpr(1.0)
@triton.jit
def shifted(x): return x - SHIFT
@triton.heuristics({"BLOCK": lambda named: named["n"]})
@triton.jit
def root(out, x, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.sqrt(shifted(tl.load(x + at))))
x, out = torch.arange(4.0), torch.empty(4)
root[lambda named: (4 // named["BLOCK"],)](out, x, 4)
(out * torch.ones(4, requires_grad=True)).sum().backward()
"""
    report = diagnosis(source, skip=only("nan"), env={"TRITON_INTERPRET": 1}, repro="bug")
    assert report.finding.tensor.label == "`out`" and report.repro.confirmed, report
    assert imports(report.repro.script) == {"pathlib", "torch", "triton"}


@pytest.mark.slow
@pytest.mark.xdist_group("simulated")
def test_an_extension_that_is_not_installed_is_copied(diagnosis, simulated_gpu):
    source = PRELUDE + "device.wobble(torch.ones(4))"
    report = diagnosis(source, skip=only("drift"), env=simulated_gpu, repro="bug")
    assert report.repro.confirmed and "other bits" in report.repro.detail, report
    assert sorted(os.listdir("bug")) == ["device.so", "repro.py", "tensors.pt"]


@pytest.mark.slow
def test_one_that_does_not_fail_is_not_called_confirmed(diagnosis):
    source = """
import torch
library = torch.library.Library("aten", "IMPL")
library.impl("log", lambda x: x / 0, "CPU")
torch.ones(2, requires_grad=True).log().sum().backward()
"""
    report = diagnosis(source, skip=only("nan"), repro="bug")
    assert not report.repro.confirmed and "NOT CONFIRMED" in str(report), report


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("", "there is no finding"),
        (
            """
library = torch.library.Library("user", "DEF")
library.define("pick(Tensor x, Tensor i) -> Tensor")
library.impl("pick", lambda x, i: x[i], "CPU")
torch.ops.user.pick(x, torch.tensor([5]))
""",
            "user::pick is defined in the script's own Python",
        ),
    ],
    ids=["healthy", "the user's operator"],
)
def test_where_there_can_be_none_it_says_why_and_writes_nothing(diagnosis, source, reason):
    report = diagnosis(f"import torch\nx = torch.ones(2)\n{source}", skip=only(), repro="bug")
    assert report.repro.script is None and reason in report.repro.detail, report
    assert not os.path.exists("bug")


@pytest.mark.parametrize(("folder", "words"), [(".", "already has"), ("repro.py/in", "no folder")])
def test_a_folder_that_will_not_do_is_refused_before_any_run(tmp_path, folder, words):
    (tmp_path / "repro.py").write_text("mine")
    with pytest.raises(inbounds.ArgumentError, match=words):
        diagnose(__file__, repro=tmp_path / folder, progress=pytest.fail)
    assert (tmp_path / "repro.py").read_text() == "mine"


def restored(tmp_path, *tensors):
    """As the lines of a repro give them back."""
    call = Call("kernel", OPERATOR, print, tensors, {}, parameters=("torch", "lambda", "x", "x"))
    saved = saving.save(call, Names().describe_call(call).arguments)
    (tmp_path / "saved").write_bytes(saved.event.data)
    scope = {"torch": torch, "saved": torch.load(tmp_path / "saved")}
    exec("\n".join(saved.event.lines), scope)
    return [scope[saved.variables[id(tensor)]] for tensor in tensors]


def test_strides_alignment_and_shared_memory_are_kept(tmp_path):
    base = torch.arange(1000.0)
    views = base[130:142].view(3, 4).t(), base[135:136].expand(5), base[2:4].view(torch.int16)
    copies = restored(tmp_path, *views)
    for view, copy in zip(views, copies, strict=True):
        assert copy.equal(view) and copy.stride() == view.stride()
        assert copy.data_ptr() % 64 == view.data_ptr() % 64
    assert copies[1].data_ptr() - copies[0].data_ptr() == 20


def test_a_tensor_that_is_too_large_becomes_zeros_of_its_layout(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "MOST_BYTES", 100)
    large, small = restored(tmp_path, torch.ones(10, 20).t(), torch.ones(3))
    assert large.equal(torch.zeros(20, 10)) and large.stride() == (1, 20) and small.sum() == 3


@pytest.mark.parametrize(
    "value",
    [None, True, -3, 1e-300, -float("inf"), 1 + 2j, 'a"\n', (1,), [[], 2.0], torch.bfloat16],
    ids=repr,
)
def test_an_argument_is_spelled_as_itself(value):
    again = eval(spelling.literal(value, {}))
    assert again == value and type(again) is type(value)


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "kind"),
    [
        ("x[torch.tensor([1, 5000], device='cuda')]", "bad index"),
        ("x * torch.ones(1000)", "wrong device"),
        ("double[(1,)](x)", "out of bounds"),
        ("x.index_add(0, torch.randint(2, (99999,)).cuda(), torch.randn(99999).cuda())", "drift"),
    ],
    ids=["assert", "exception", "silent overrun", "atomics"],
)
def test_on_a_gpu(tmp_path, source, kind):
    (script := tmp_path / "script.py").write_text(f"""
import torch, triton, triton.language as tl
@triton.jit
def double(values):
    at = tl.arange(0, 1024)
    tl.store(values + at, 2 * tl.load(values + at))
torch.manual_seed(0)
x = torch.ones(1000, device="cuda")
{source}
""")
    skip = only("bounds" if kind == "out of bounds" else "drift")
    report = diagnose(script, skip=skip, repro=tmp_path / "bug", progress=None)
    assert report.finding.kind == kind and report.repro.confirmed, report
    assert "inbounds" not in imports(report.repro.script)
