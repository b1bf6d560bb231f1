"""Following a script past the watched part: to a failure, a NaN, a compiled bug, or Ctrl-C."""

import os
import signal
from types import SimpleNamespace

import pytest

from inbounds.diagnose import diagnose
from inbounds.diagnose.diagnosis import SKIPPABLE
from inbounds.diagnose.driver import follow, supervision
from inbounds.diagnose.driver.runs import Run
from tests.diagnose.fork_server import WITH_DYNAMO

pytestmark = pytest.mark.slow

LATE = """
import sys, time, torch
model = torch.nn.Sequential(torch.nn.Embedding(10, 4), torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(1, {steps}):
    tokens, scale = torch.randint(10, (5,)), torch.ones(1)
    time.sleep(0.01)
    if step == 80: {event}
    (model(tokens) * scale).square().mean().backward()
    optimizer.step()
"""
SLOW_DETECTORS = [name for name in SKIPPABLE if name != "nan"]


@pytest.fixture
def late(script):
    def diagnose_late(event, steps=100, progress=None, **options):
        path = script(LATE.format(event=event, steps=steps))
        options = {"seconds": 0.1, "skip": SLOW_DETECTORS, "env": WITH_DYNAMO, **options}
        return diagnose(path, progress=progress, **options)

    return diagnose_late


def test_a_late_bad_index_is_named_with_hooks_only_near_it(late):
    report = late("tokens[1] = 10")
    finding = report.finding
    assert finding and (finding.tensor.label, finding.value, finding.step) == ("`tokens`", "10", 80)
    assert finding.sure and finding.call.occurrence < 79 and finding.tensor.made_at.line == 5


@pytest.mark.xdist_group("simulated")
def test_a_fault_that_the_gpu_reports_late_is_not_blamed_on_a_later_call(diagnosis, simulated_gpu):
    source = """
import time, torch, device
from inbounds.diagnose.probe import gpu
table, columns = torch.ones(10, 1), torch.zeros(2, dtype=torch.long)
optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=0.01)
for step in range(1, 1000):
    rows = torch.tensor([1, 10 if step == 40 else 2])
    time.sleep(0.01)
    torch.ops.simulated.look_up(table, rows, columns, True)
    optimizer.step()
    if step == 100: raise RuntimeError(f"CUDA error: {gpu.fault()}")
"""
    report = diagnosis(source, seconds=0.1, skip=list(SKIPPABLE), env=simulated_gpu)
    finding = report.finding
    assert finding and finding.tensor, report
    assert (finding.tensor.label, finding.value, finding.step) == ("`rows`", "10", 40)


@pytest.mark.parametrize(("steps", "firsts"), [(1000, [997, 952]), (20, [17]), (2, [0])])
def test_watching_begins_ever_earlier_and_at_last_at_the_start(steps, firsts):
    moments = [supervision.Moment(step / 8, step, step) for step in range(steps + 1)]
    process = SimpleNamespace(strand="", ticks=steps)
    followed = Run(None, None, (), (process,), moments={"": moments})
    *windows, whole = follow.ever_wider_windows(followed)
    assert [each[""].first for each in windows] == firsts and whole == {}


def test_a_late_nan_that_crashes_nothing_is_traced_to_its_call(late):
    finding = late("scale = (scale - 2).log()", steps=10**9).finding
    assert finding and (finding.call.name, finding.step) == ("aten::log", 80) and finding.sure


def test_a_late_infinity_is_noticed_in_the_loss_where_no_optimizer_steps(diagnosis):
    source = """
import itertools, time, torch
weight = torch.ones(2, requires_grad=True)
for step in itertools.count():
    time.sleep(0.005)
    (weight * max(0, 100 - step)).log().sum().backward()
    weight.grad = None
"""
    report = diagnosis(source, seconds=0.1, skip=SLOW_DETECTORS)
    assert report.finding and report.finding.call.name == "aten::log", report
    assert report.coverage.followed_until == "it went NaN or infinite"


def test_a_model_that_is_only_called_is_followed_too(diagnosis):
    source = """
import time, torch
model = torch.nn.Sequential(torch.nn.Embedding(300, 2), *[torch.nn.Identity() for _ in range(40)])
for token in range(301):
    time.sleep(0.004)
    model(torch.tensor([token]))
"""
    finding = diagnosis(source, seconds=0.1, skip=list(SKIPPABLE)).finding
    assert finding and finding.value == "300" and finding.call.occurrence < 150
    assert finding.call.module == "model.0"


def test_a_late_error_of_another_kind_is_no_all_clear(late):
    report = late("{}['key']")
    assert report.exit_code == 2 and "KeyError: 'key'" in report.error, report


def test_the_first_line_says_what_was_watched_and_followed_and_strict_fails(late):
    report = late("pass", strict=True)
    title = str(report).splitlines()[0]
    assert "until `--seconds 0.1`" in title and "99 steps, to its end" in title, title
    assert "Not checked: later calls" in title and report.exit_code == 3


def test_ctrl_c_ends_the_follow_pass_with_a_report(late, monkeypatch):
    monkeypatch.setattr(supervision, "FIRST_LINE", 0.5)
    lines = []

    def interrupt(line):
        lines.append(line)
        if "steps" in line and any("full speed" in earlier for earlier in lines):
            signal.default_int_handler(signal.SIGINT, None)

    report = late("pass", steps=10**9, progress=interrupt)
    assert report.exit_code == 0 and "steps, until Ctrl-C" in str(report).splitlines()[0], report
    assert "s so far" in lines[-1]


COMPILED = """
import torch
def faulty(graph, inputs): return lambda *given: [x + 100 for x in graph(*given)]
def sound(graph, inputs): return graph
@torch.compile(backend=sound)
def double(rows): return rows * 2
def shift(rows): return rows + 1
shift = torch.compile(shift, backend={backend})
table = torch.compile(torch.nn.Embedding(8, 2), backend=sound)
assert list(table.state_dict()) == ["_orig_mod.weight"]
table(shift(double(torch.arange(3))))
"""


def test_a_bug_that_goes_away_with_the_compiler_names_its_region(diagnosis):
    options = {"skip": list(SKIPPABLE), "env": WITH_DYNAMO}
    report = diagnosis(COMPILED.format(backend="faulty"), **options)
    finding = report.finding
    assert finding and (finding.kind, finding.call.name) == ("compiled code", "shift"), report
    assert finding.call.stack[0].line == 7 and "with it off that goes away" in finding.what

    healthy = diagnosis(COMPILED.format(backend="sound"), **options)
    assert healthy.exit_code == 0 and "compiled code" in healthy.left_out, healthy
    assert healthy.coverage.followed_to_end


def test_loading_does_not_use_up_the_seconds(diagnosis):
    source = "import time, torch\ntorch.ones(1)\ntime.sleep(1.5)\ntorch.ones(1)"
    report = diagnosis(source, seconds=1, skip=list(SKIPPABLE))
    assert (report.coverage.calls, report.coverage.stopped_by) == (2, None), report


def test_a_run_that_goes_another_way_clears_nothing(diagnosis, tmp_path):
    (server := tmp_path / "server").mkdir()
    source = """
import os, torch
for _ in range(1 if os.listdir("server") else 10): torch.ones(1)
open("server/done", "w")
"""
    report = diagnosis(source, writable=[server])
    drift = next(check for check in report.checks if check.detector == "drift")
    assert os.listdir(server) and drift.status == "not checked", report
    assert any("ended after 1 call, and the first run made 10" in note for note in report.notes)
    assert "a run that went another way" in str(report).splitlines()[0]


def test_a_failure_that_hangs_on_an_unseeded_generator_is_replayed(diagnosis):
    source = """
import numpy, torch
generator = numpy.random.default_rng()
while True: torch.ones(200)[torch.tensor([generator.integers(201)])]
"""
    finding = diagnosis(source).finding
    assert finding and (finding.value, finding.sure) == ("200", True)


def test_a_late_error_is_found_though_the_script_logs_it_and_exits_with_0(diagnosis):
    source = """
import logging, time, torch
model = torch.nn.Embedding(100, 2)
try:
    for token in range(200):
        time.sleep(0.005)
        model(torch.tensor([token]))
except Exception:
    logging.exception("giving up")
"""
    report = diagnosis(source, seconds=0.1, skip=list(SKIPPABLE))
    assert report.finding and report.finding.value == "100", report
    assert report.coverage.followed_until == "it failed"
