import re
import time
from pathlib import Path

import pytest

from inbounds._base.processes import LOG_LIMIT
from inbounds.diagnose import isolate

ILLEGAL = "an illegal memory access was encountered"


@pytest.fixture
def run(tmp_path):
    def run(source, *args, **options):
        script = tmp_path / "a script; with $(odd) name.py"
        script.write_text(source)
        return isolate(script, *args, **options)

    return run


@pytest.mark.parametrize(
    ("source", "kind", "reason"),
    [
        ("print('fine')", "clean", ""),
        (f"print('{ILLEGAL}')", "clean", ""),
        ("raise ValueError('first\\nsecond')", "Python error", "ValueError: first"),
        ("raise SystemExit(3)", "Python error", "exit status 3"),
        ("def broken(:", "Python error", "SyntaxError: invalid syntax"),
        (f"1 / 0  # {ILLEGAL}", "Python error", "ZeroDivisionError: division by zero"),
        ("try: import absent\nfinally: {}[1]", "Python error", "KeyError: 1"),
        (f"raise RuntimeError('CUDA error: {ILLEGAL}')", "CUDA fault", ILLEGAL),
        (f"print('error in kernel: {ILLEGAL}'); assert False", "CUDA fault", ILLEGAL),
        (f"import os; print('{ILLEGAL}'); os.abort()", "CUDA fault", ILLEGAL),
        ("import os; os.abort()", "abort or signal", "SIGABRT"),
        ("import ctypes; ctypes.string_at(8)", "abort or signal", "SIGSEGV"),
        ("import absent", "unavailable", "ModuleNotFoundError: No module named 'absent'"),
    ],
)
def test_endings_are_classified(run, source, kind, reason):
    outcome = run(source)
    assert (outcome.kind, outcome.reason) == (kind, reason)
    assert (outcome.returncode == 0) == (kind == "clean")


@pytest.mark.slow
def test_a_script_that_needs_a_missing_gpu_is_unavailable(run):
    outcome = run("import torch; torch.zeros(1).cuda()", env={"CUDA_VISIBLE_DEVICES": ""})
    assert outcome.kind == "unavailable", outcome.log


def test_arguments_and_environment_arrive_as_given(run, monkeypatch, tmp_path):
    monkeypatch.setenv("KEPT", "yes")
    monkeypatch.setenv("REMOVED", "yes")
    source = "import os, sys; names = ['KEPT', 'REMOVED', 'NEW']\n"
    source += "print(sys.argv[1:], *map(os.getenv, names), os.getcwd())"
    outcome = run(source, "$HOME; `x`", 2, env={"REMOVED": None, "NEW": "a b"}, cwd=tmp_path)
    assert outcome.log == f"['$HOME; `x`', '2'] yes None a b {tmp_path}\n"


def _running(pid):
    status = Path(f"/proc/{pid}/status")
    return status.exists() and "zombie" not in status.read_text()


@pytest.mark.parametrize(
    ("ending", "kind"),
    [pytest.param("time.sleep(600)", "timeout", marks=pytest.mark.slow), ("", "clean")],
)
def test_no_child_outlives_the_run(run, ending, kind):
    start = "import subprocess, time; print('child', subprocess.Popen(['sleep', '600']).pid)\n"
    outcome = run(start + ending, timeout=3)
    assert outcome.kind == kind
    pid, deadline = re.search(r"child (\d+)", outcome.log)[1], time.monotonic() + 10
    while _running(pid) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not _running(pid)


def test_a_huge_log_keeps_both_ends_and_survives_bad_bytes(run):
    outcome = run(
        "import os; os.write(1, b'start\\xff'); print('x' * 5_000_000); raise KeyError(7)"
    )
    assert outcome.log.startswith("start�") and "bytes left out" in outcome.log
    assert outcome.reason == "KeyError: 7" and len(outcome.log) < 2 * LOG_LIMIT + 100


def test_bad_arguments(run):
    with pytest.raises(FileNotFoundError, match=r"`script` is 'absent\.py'"):
        isolate("absent.py")
    with pytest.raises(ValueError, match="`timeout` is 0"):
        run("", timeout=0)
    with pytest.raises(ValueError, match="`guard` is True"):
        run("", guard=True)


@pytest.mark.parametrize("ending", ["", "raise RuntimeError('CUBLAS_STATUS_INTERNAL_ERROR')"])
def test_a_fault_that_the_script_never_names_is_found_at_exit(run, ending):
    poisoned = f"""
import sys, unittest.mock
torch = sys.modules["torch"] = unittest.mock.Mock()
torch.cuda.synchronize.side_effect = RuntimeError("CUDA error: {ILLEGAL}")
"""
    assert str(run(poisoned + ending)) == f"CUDA fault: {ILLEGAL}"


def test_a_plain_run_imports_nothing_of_the_package(run):
    assert run("import sys; print({'inbounds', 'torch'} & set(sys.modules))").log == "set()\n"


def test_the_script_runs_as_python_would_run_it(run, tmp_path):
    (tmp_path / "strays.py").write_text("WHERE = 'beside the script'")
    outcome = run("""
import multiprocessing, strays
def where(): return strays.WHERE
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        raise KeyError(pool.apply(where))
""")
    assert outcome.reason == "KeyError: 'beside the script'" and outcome.log.count("File ") == 1
