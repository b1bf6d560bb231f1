"""Drift that few repeats would miss, and runs that differ though every call repeats."""

from pathlib import Path

import pytest

from inbounds.diagnose import diagnose
from inbounds.diagnose.detectors.table import DETECTORS
from tests.diagnose.fork_server import WITH_DYNAMO

PROGRAMS = Path(__file__).with_name("programs") / "drift"
OTHERS = [each.skip_name for each in DETECTORS if each.skip_name not in (None, "drift")]
OPTIONS = {"skip": OTHERS, "env": WITH_DYNAMO}
pytestmark = pytest.mark.slow

# It gives other bits in one call of `every`, if its first value is `only`.
OPERATOR = """
import itertools, torch
torch.manual_seed(0)
calls = itertools.count(1)
@torch.library.custom_op("user::drop_empty", mutates_args=())
def drop_empty(x: torch.Tensor, every: int, only: float) -> torch.Tensor:
    return x + 1e-3 * (x[0].item() == only and next(calls) % every == 0)
"""


@pytest.fixture(autouse=True)
def any_hash_seed(monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def run(request):
    if request.param == "cpu":
        request.getfixturevalue("script")
    return lambda name, *args: diagnose(PROGRAMS / name, *args, progress=None, **OPTIONS)


def drift_check(report):
    return next(check for check in report.checks if check.detector == "drift")


@pytest.mark.parametrize(
    ("name", "label", "line"),
    [
        ("noisy_loader.py", "`signals`", "default_rng"),
        ("vocabulary.py", "`sentence`", "enumerate(distinct)"),
    ],
)
def test_the_line_that_makes_runs_differ_is_named_and_the_twin_is_clear(run, name, label, line):
    report = run(name)
    finding = report.finding
    assert finding and (finding.kind, finding.sure) == ("drift", True), report
    assert finding.tensor.label == label and line in finding.related[0][1].source, report
    assert "different weights after step 1" in finding.what

    report = run(name, "--mended")
    assert report.exit_code == 0 and "two runs agree" in drift_check(report).detail, report


def test_a_fork_loses_the_seed_of_pythons_generator(diagnosis):
    source = """
import multiprocessing, random, torch
def work():
    torch.manual_seed(0)
    torch.rand(2) * random.random()
random.seed(0)
worker = multiprocessing.get_context("fork").Process(target=work)
worker.start(); worker.join()
"""
    finding = diagnosis(source, **OPTIONS).finding
    assert "`random` is drawn from at script.py:4, and never seeded" in finding.what


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ("pass", "model(torch.tensor(default_rng().random(2)).float())", "at script.py:8 takes"),
        ("model = torch.nn.Linear(2, 1)", "pass", "at script.py:4 draws random numbers before"),
    ],
    ids=["only the evaluation differs", "the seed comes too late"],
)
def test_a_seeded_script_that_differs_outside_its_training(diagnosis, before, after, words):
    source = f"""
import torch
from numpy.random import default_rng
model = None
{before}
torch.manual_seed(0); model = model or torch.nn.Linear(2, 1)
model(torch.ones(2)).backward()
torch.optim.SGD(model.parameters()).step()
{after}
"""
    finding = diagnosis(source, **OPTIONS).finding
    assert finding.kind == "drift" and finding.sure and words in finding.what


def test_a_script_that_means_to_differ_gets_neither_a_finding_nor_an_all_clear(diagnosis):
    source = "import time, torch\ntorch.manual_seed(time.time_ns())\ntorch.rand(3)"
    report = diagnosis(source, **OPTIONS)
    check = drift_check(report)
    assert report.exit_code == 0 and check.status == "not checked", report
    assert "`torch.manual_seed` at script.py:2 is given another seed" in check.detail


def test_the_third_of_four_like_calls_is_repeated(diagnosis):
    source = OPERATOR + "for layer in range(4): drop_empty(torch.full((2,), 1.0 + layer), 2, 3.0)"
    finding = diagnosis(source, **OPTIONS).finding
    assert finding.kind == "drift" and finding.call.occurrence == 3


def test_slow_repeats_do_not_use_up_the_time_for_the_first_step(diagnosis):
    source = """
import time
@torch.library.custom_op("user::slow", mutates_args=())
def slow(x: torch.Tensor) -> torch.Tensor: return time.sleep(0.01) or x.clone()
"""
    source += "slow(torch.ones(1))\n" * 4 + "drop_empty(torch.ones(2), 2, 1.0)"
    report = diagnosis(OPERATOR + source, seconds=1.5, follow=0, **OPTIONS)
    assert report.finding and report.finding.call.name == "user::drop_empty", report


def test_an_operator_that_seldom_differs_is_caught_whatever_its_name(diagnosis):
    finding = diagnosis(OPERATOR + "drop_empty(torch.ones(2), 20, 1.0)", **OPTIONS).finding
    assert finding.call.name == "user::drop_empty" and "took 20 tries" in finding.what


@pytest.mark.gpu
@pytest.mark.parametrize("uses_cudnn", [False, True])
def test_cudnn_is_no_excuse_for_an_operator_that_its_flag_does_not_cure(tmp_path, uses_cudnn):
    (script := tmp_path / "script.py").write_text(f"""
import itertools, torch
torch.manual_seed(0)
calls = itertools.count(1)
@torch.library.custom_op("user::blur", mutates_args=())
def blur(x: torch.Tensor) -> torch.Tensor:
    x = torch.conv2d(x, torch.ones(2, 2, 3, 3, device="cuda")) if {uses_cudnn} else x
    return x + 1e-3 * (next(calls) % 20 == 0)
blur(torch.ones(1, 2, 8, 8, device="cuda"))
""")
    report = diagnose(script, skip=OTHERS, progress=None)
    assert report.finding and report.finding.call.name == "user::blur", report


def test_generators_that_an_optimizers_imports_make_are_not_blamed(diagnosis):
    source = """
import random, torch
weight = torch.nn.Parameter(torch.rand(2))
optimizer = torch.optim.SGD([weight], lr=0.1)
(weight * random.Random().random()).sum().backward()
optimizer.step()
"""
    text = " ".join(str(diagnosis(source)).split())
    assert "`random.Random` at script.py:4" in text and "`random.Random` at script.py:3" not in text


@pytest.mark.parametrize("place", ["forward", "step"])
def test_which_thread_made_the_last_call_does_not_matter(diagnosis, place):
    """The hash seed stands for chance: it differs between the two runs that are compared."""
    source = f"""
import os, threading, torch
def interrupt(place):
    if place == {place!r} and step == (1 if os.environ["PYTHONHASHSEED"] == "0" else 2):
        loading = threading.Thread(target=lambda: torch.ones(1))
        loading.start(); loading.join()
class Model(torch.nn.Linear):
    def forward(self, x):
        out = super().forward(x)
        interrupt("forward")
        return out
torch.manual_seed(0)
model = Model(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
optimizer.register_step_post_hook(lambda *_: interrupt("step"))
for step in range(4):
    model(torch.ones(2)).sum().backward()
    optimizer.step()
"""
    report = diagnosis(source, **OPTIONS)
    assert drift_check(report).status == "clear", report


def test_a_script_that_traces_its_model_gets_the_same_graph_and_a_full_check(diagnosis):
    source = """
import torch
from torch.fx.experimental.proxy_tensor import make_fx
torch.manual_seed(0)
model, x = torch.nn.Linear(2, 1), torch.ones(3, 2)
assert len(make_fx(lambda x: x.sin() + 1)(x).graph.nodes) == 4
with torch._subclasses.FakeTensorMode():
    torch.nn.Linear(2, 1)(torch.empty(3, 2)).sum().backward()
torch.export.export(model, (x,), strict=True)
model(x).sum().backward()
"""
    report = diagnosis(source)
    assert report.exit_code == 0 and drift_check(report).status == "clear", report
