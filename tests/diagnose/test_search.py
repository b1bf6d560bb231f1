"""The rules of the search, on runs that are made up, and the journal that real ones leave."""

import os

import pytest

from inbounds._base.targets import Target
from inbounds.diagnose import Finding, Kind, Outcome
from inbounds.diagnose.driver.detector import Clear, Detector, Found, Inconclusive, Stage
from inbounds.diagnose.driver.runs import Limits, Run, Runner
from inbounds.diagnose.driver.search import search
from inbounds.diagnose.model import journal
from inbounds.diagnose.model.events import Ended, Failure, Hook, HookMissing, Limit, Started
from inbounds.diagnose.model.plan import CallId

CALL = CallId("aten::add", 2)
FAULT = Failure("an illegal memory access was encountered", CALL, inside_call=True)
NOT_REACHED = ("not checked", "the search ends at a finding")


def searched(detectors, *events, has_gpu=True, skipped=(), kind=Kind.CLEAN):
    """The report, if the first run had these events."""
    position = journal.Position(CALL, calls=5, inside_call=False)
    runner = Runner(Target.module("train", ()), Limits(20, 3, 600, follow=0), {}, print, None)
    runner.run = lambda *_: Run(Outcome(kind, "", 0, 1, ""), position, (Started(has_gpu), *events))
    return search(runner, detectors, skipped)


def checks(report):
    return [(check.status, check.detail) for check in report.checks]


def clearing(name, stage=Stage.FIRST_RUN, **options):
    return Detector(name, lambda evidence: Clear(evidence.first_run), stage, **options)


def finding(name, stage, kind):
    return Detector(name, lambda _: Found(Finding(kind, None, None, "", "", "")), stage)


UNSURE = Detector("unsure", lambda _: Inconclusive(), Stage.FIRST_RUN)


def test_turns_go_by_stage_and_the_report_by_row():
    report = searched([finding("late", Stage.PROVOKE, "late"), clearing("early")])
    assert checks(report) == [("found", ""), ("clear", "5 calls, to the end")]


def test_a_finding_goes_under_its_kind_and_answers_what_was_left_open():
    report = searched([UNSURE, clearing("owner"), finding("finder", Stage.PROVOKE, "owner")], FAULT)
    assert checks(report) == [NOT_REACHED, ("found", ""), NOT_REACHED]


def test_a_fault_that_nobody_explains_ends_the_search_before_the_last_stage():
    report = searched([UNSURE, clearing("last", Stage.NO_FAULT)], FAULT)
    assert report.finding.kind == "crash" and "in call 2 of aten::add" in report.finding.what
    assert "did not trace" in report.checks[0].detail and checks(report)[1] == NOT_REACHED


@pytest.mark.parametrize(
    ("has_gpu", "used_gpu", "reason"),
    [
        (False, False, "there is no CUDA GPU"),
        (True, False, "the script never used the GPU"),
        (True, True, "left out on request"),
    ],
)
def test_the_want_of_a_gpu_is_given_before_a_request_to_skip(has_gpu, used_gpu, reason):
    detector = clearing("gpu", needs_gpu=True)
    report = searched([detector], Ended(None, used_gpu, 0), has_gpu=has_gpu, skipped=[detector])
    assert checks(report) == [("not checked", reason)]


@pytest.mark.parametrize(
    ("events", "kind", "option", "value"),
    [
        ([Ended(Limit.STEPS, True, 0)], Kind.CLEAN, "--steps", 3),
        ([], Kind.TIMEOUT, "--timeout", 600),
    ],
)
def test_a_limit_is_named_and_noted_once(events, kind, option, value):
    report = searched([clearing("one"), clearing("two")], *events, kind=kind)
    assert checks(report) == [("clear", f"5 calls, until `{option} {value}`")] * 2
    assert report.notes == (f"Later calls were not seen. Raise `{option}` to look further.",)


@pytest.mark.parametrize("hook", Hook)
def test_nothing_is_clear_without_every_hook(hook):
    report = searched([clearing("any")], HookMissing(hook))
    assert str(report).startswith("NOTHING CHECKED") and "cannot be watched" in str(report)


def test_a_journal_that_is_cut_anywhere_gives_its_whole_events(tmp_path):
    assert journal.read_events(tmp_path) == [] and journal.read_processes(tmp_path) == []

    def events():
        return [event for _, event in journal.read_events(tmp_path)]

    writer, file = journal.Journal(tmp_path), tmp_path / f"events-{os.getpid()}"
    writer.enter_call(CALL)
    writer.emit(Started(True))
    first_size = file.stat().st_size
    writer.emit(FAULT)
    assert events() == [Started(True), FAULT]
    assert journal.read_processes(tmp_path)[0].position == (CALL, 1, True, 0)

    whole = file.read_bytes()
    for size in range(len(whole)):
        file.write_bytes(whole[:size])
        assert events() == ([Started(True)] if size >= first_size else [])
