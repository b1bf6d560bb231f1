"""Adding a detector, and sharing a run between observers."""

import importlib
import pkgutil

import pytest

from inbounds.diagnose import detectors
from inbounds.diagnose.detectors.drift.messages import RepeatCalls, RepeatsEnded
from inbounds.diagnose.detectors.table import DETECTORS
from inbounds.diagnose.driver.search import search
from inbounds.diagnose.model.plan import ReplayRequest, Request
from inbounds.diagnose.probe.observer import Observer
from tests.diagnose.examples import EXAMPLES
from tests.diagnose.toy.explain import DETECTOR as TOY
from tests.diagnose.toy.messages import Counted, WatchResults

FOLDERS = [entry.name for entry in pkgutil.iter_modules(detectors.__path__) if entry.ispkg]


def test_each_folder_has_a_row_and_each_row_an_example():
    declared = [
        importlib.import_module(f"{detectors.__name__}.{folder}.explain").DETECTOR
        for folder in FOLDERS
    ]
    assert set(declared) == set(DETECTORS)
    assert sorted(detector.name for detector in DETECTORS) == sorted(EXAMPLES)


def test_each_request_names_an_observer():
    requests = {*Request.__subclasses__(), *ReplayRequest.__subclasses__()} - {ReplayRequest}
    assert len(requests) > len(DETECTORS)
    for request in requests:
        assert issubclass(pkgutil.resolve_name(request.observer), Observer), request


@pytest.mark.slow
def test_a_new_detector_joins_the_first_run_and_reports_a_finding(runner):
    report = search(runner("import torch\nx = torch.ones(2)\nx /= 0"), [*DETECTORS, TOY])

    assert str(report).startswith("INFINITY: `x`") and report.exit_code == 1
    assert report.finding.call.stack[-1].source == "x /= 0"
    ((purpose, _),) = report.runs
    assert all(topic in purpose for topic in ("wrong devices", "bad indices", "infinities"))
    statuses = {check.detector: check.status for check in report.checks}
    assert (statuses["bad index"], statuses["infinity"]) == ("clear", "found")
    assert statuses["drift"] == "not checked"


@pytest.mark.slow
def test_a_new_detector_clears_a_healthy_script(runner):
    report = search(runner("import torch\nx = torch.ones(2)\nx /= 2"), [TOY])
    assert str(report).startswith(
        "NOTHING FOUND in 2 calls, to the script's end\n\nClear      infinity: 2 calls, to the end"
    )


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, -1], ids=["repeats outside", "repeats inside"])
def test_two_observers_share_a_run_and_each_call_takes_effect_once(runner, order):
    source = "import torch\nx = torch.ones(2)\nx += 1\nx.data_ptr()\nprint(x.tolist())"
    run = runner(source).run("both", [RepeatCalls(), WatchResults()][::order])

    assert run.outcome.log == "[2.0, 2.0]\n" and run.position.calls == 2
    assert run.last(RepeatsEnded).repeated == 2
    assert run.last(Counted) == Counted(calls=2, pointers=1)
