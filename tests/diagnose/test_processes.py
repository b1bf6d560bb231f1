"""Jobs with several processes or threads, and runs that die of a signal."""

import os
import sys
from pathlib import Path

import pytest

from inbounds.diagnose import diagnose
from inbounds.diagnose.diagnosis import SKIPPABLE
from inbounds.diagnose.driver import supervision
from tests.diagnose.fork_server import WITH_DYNAMO

pytestmark = pytest.mark.slow

TWO_RANKS = Path(__file__).with_name("jobs") / "two_ranks.py"
TORCHRUN = ["torchrun", "--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1"]
ALL = list(SKIPPABLE)

# Forked, so that neither rank imports torch again.
RANKS = """
import ctypes, os, time, torch, torch.distributed as dist
def work(rank):
    dist.init_process_group("gloo", f"file://{{os.getcwd()}}/meeting", rank=rank, world_size=2)
    for step in range({steps}):
        rows = torch.tensor([0, 1])
        if (rank, step) == (1, 2): {event}
        total = torch.ones(3)[rows].sum()
        dist.all_reduce(total)
        dist.all_gather([torch.zeros(()), torch.zeros(())], total)
        assert total == 4
torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
"""


def test_under_torchrun_a_bad_index_is_named_with_its_rank(tmp_path, monkeypatch, built_once):
    monkeypatch.chdir(tmp_path)
    report = diagnose(*TORCHRUN, TWO_RANKS, "--fault=index", command=True, progress=None, skip=ALL)
    assert str(report).startswith("BAD INDEX: `tokens` on rank 1\n"), report
    assert (report.finding.value, report.finding.step) == ("12", 4) and not os.listdir(tmp_path)


def test_healthy_ranks_are_both_watched_and_no_collective_is_repeated(diagnosis):
    report = diagnosis(RANKS.format(steps=3, event="pass"))
    assert report.exit_code == 0 and report.coverage.processes == 2, report
    assert {check.detector: check.status for check in report.checks}["drift"] == "clear", report


def test_endless_ranks_are_stopped_with_no_error(diagnosis):
    report = diagnosis(RANKS.format(steps=10**9, event="pass"), seconds=0.3, follow=0, skip=ALL)
    assert report.exit_code == 0 and report.coverage.stopped_by == "`--seconds 0.3`", report


@pytest.mark.parametrize(
    ("event", "title", "words"),
    [
        ("rows[1] = 3", "BAD INDEX: `rows` on rank 1", "which is 3"),
        ("ctypes.string_at(8)", "CRASH on rank 1", "dies of SIGSEGV"),
        ("os.kill(os.getpid(), 9)", "CRASH on rank 1", "dies of SIGKILL"),
        ("{}['key']", "THE SCRIPT FAILED", "In rank 1: KeyError: 'key' at script.py:6"),
    ],
)
def test_the_rank_that_fails_first_is_blamed(diagnosis, event, title, words):
    text = " ".join(str(diagnosis(RANKS.format(steps=5, event=event), skip=ALL)).split())
    assert text.startswith(title) and words in text and "another way" not in text, text


def test_a_job_that_would_wait_for_a_failed_process_forever_is_ended(diagnosis, monkeypatch):
    monkeypatch.setattr(supervision, "STALL", 0.3)
    source = """
import multiprocessing, torch
results = multiprocessing.SimpleQueue()
def work(): results.put(torch.ones(2)[torch.tensor([2])].item())
multiprocessing.get_context("fork").Process(target=work).start()
results.get()
"""
    finding = diagnosis(source, skip=ALL).finding
    assert finding and (finding.kind, finding.value) == ("bad index", "2")


@pytest.mark.parametrize(
    "start",
    [
        "for i in (1, 8, 3): threading.Thread(target=look, args=(i,)).start()",
        "list(concurrent.futures.ThreadPoolExecutor(3).map(look, range(9)))",
        "try: look(8)\nexcept Exception as error: sys.exit(f'Sorry: {error}')",
    ],
    ids=["threads", "a pool", "an error that is caught and printed"],
)
def test_a_bad_index_is_named_though_it_never_reaches_the_top(diagnosis, start):
    source = f"""
import concurrent.futures, sys, threading, torch
def look(i):
    rows = torch.tensor([0, i])
    return torch.ones(8)[rows]
{start}
"""
    finding = diagnosis(source, skip=ALL).finding
    assert finding and (finding.tensor.label, finding.value, finding.sure) == ("`rows`", "8", True)


def test_a_signal_before_any_call_is_a_finding_with_its_line(diagnosis):
    finding = diagnosis("import os\nos.abort()").finding
    assert finding and "SIGABRT" in finding.what and finding.call.stack[0].source == "os.abort()"


def test_a_signal_in_one_of_our_later_runs_is_a_finding(diagnosis):
    source = """
import os, torch
calls = []
@torch.library.custom_op("user::once", mutates_args=())
def once(x: torch.Tensor) -> torch.Tensor:
    if calls: os.abort()
    calls.append(1)
    return x + 1
once(torch.ones(2))
"""
    report = diagnosis(source, env=WITH_DYNAMO)
    assert report.exit_code == 1 and report.finding.kind == "crash", report
    assert "SIGABRT in call 1 of user::once" in report.finding.what
    assert "though not in the first" in report.finding.what


def test_a_signal_as_python_shuts_down_is_a_finding_if_it_comes_unwatched_too(diagnosis):
    source = """
import ctypes, torch
torch.ones(1)
libc = ctypes.CDLL(None)
libc.__cxa_atexit(libc.abort, None, None)
"""
    report = diagnosis(source, skip=ALL)
    assert report.finding and "dies of SIGABRT" in report.finding.what, report
    assert "a signal at exit" in diagnosis(source, skip=ALL, follow=0).left_out


def test_a_helper_that_fails_is_the_scripts_own_business(diagnosis):
    source = f"""
import subprocess, torch
torch.ones(1)
for code in ("import absent", "import os; os.abort()"):
    subprocess.run([{sys.executable!r}, "-c", code])
"""
    assert diagnosis(source, skip=ALL).exit_code == 0


CATCHING = """
import logging, threading, traceback, torch
def train(last):
    for i in range(last + 1):
        rows = torch.tensor([i])
        torch.ones(8)[rows] * {{"rate": 1}}[KEY]
KEY = "rate"
{}
"""


@pytest.mark.parametrize(
    ("ending", "status", "words"),
    [
        ("try: train(8)\nexcept Exception: logging.exception('')", 1, "BAD INDEX: `rows`"),
        ("try: train(8)\nexcept Exception: kept = traceback.format_exc()", 1, "BAD INDEX: `rows`"),
        ("KEY = 0; threading.Thread(target=train, args=(1,)).start()", 2, "KeyError: 0"),
        ("try: train(8)\nexcept Exception: traceback.print_exc()\ntrain(7)", 0, "at script.py:5"),
        ("try: train(8)\nexcept Exception as error: print(error)", 0, "caught an error"),
    ],
    ids=["logged", "logged to a file", "a thread's", "survived", "only printed"],
)
def test_an_error_that_is_caught_is_no_all_clear(diagnosis, ending, status, words):
    report = diagnosis(CATCHING.format(ending), skip=ALL)
    assert report.exit_code == status and words in " ".join(str(report).split()), report
    assert ("an error that the script caught" in report.left_out) == (status == 0)
