"""A benchmark must not time a wrong result, flatter us, or let one case lose the others."""

import itertools
import json
import os
import pickle
import signal
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch

from benchmarks import __main__ as command
from benchmarks import attention, grids, jobs, measure, rows, scaling, setups, workers
from benchmarks import run as stages
from benchmarks.cases import CASES, Case

EVENTS = [("void at::native::fill<4>(int)", 2.0), ("Memset (Device)", 1.0), ("fill", 3.0)]
CHANGING = [case for case in CASES if case.sizes]
SMALL_GRID = {"side": 2, "capacity": 8, "count": 50}


def pretend_gpu(set_attribute):
    """The CPU stands in, and each step is said to make the launches in `EVENTS`."""
    set_attribute(setups, "DEVICE", "cpu")
    for name in ("synchronize", "reset_peak_memory_stats"):
        set_attribute(torch.cuda, name, lambda: None)
    set_attribute(torch.cuda, "memory_allocated", lambda: 0)
    set_attribute(torch.cuda, "max_memory_allocated", lambda: 2**21)
    set_attribute(measure, "gpu_events", lambda steps: [e for s in steps if s() for e in EVENTS])
    set_attribute(measure, "MOST_ROUNDS", 3)


@pytest.fixture
def cpu(monkeypatch):
    pretend_gpu(monkeypatch.setattr)


@pytest.mark.parametrize("wrong", [1.1, float("nan")])
def test_the_benchmark_refuses_a_wrong_result(wrong):
    want, got = torch.ones(5000), torch.ones(5000)
    jobs.verify([got], [want], 2e-3)
    got[7] = wrong
    with pytest.raises(jobs.WrongResult, match="the output differs"):
        jobs.verify([got], [want], 2e-3)


def test_a_result_that_changes_once_its_plan_is_played_is_refused(cpu):
    calls = itertools.count(1)
    setup = setups.points((1, 1, 4, 4), (2, 2))
    drifting = replace(setup, ours=lambda *t: setup.ours(*t) * (1 + 1e-5 * (next(calls) == 3)))
    with pytest.raises(jobs.WrongResult, match="third call"):
        jobs.Problem(Case("op", "drifting", "", lambda: drifting, 1)).check()


@pytest.mark.parametrize(
    ("build", "dtype"),
    [
        (partial(setups.grid_sample, (3, 1, 5, 7), setups.windows), torch.float32),
        (partial(setups.grid_sample, (2, 3, 4, 4), setups.one_spot), torch.float32),
        (partial(setups.warp, (1, 2, 6, 5), "bicubic"), torch.float32),
        (partial(setups.warp, (1, 5, 6, 5)), torch.float16),
        (partial(setups.points, (1, 1, 4, 4, 4), (1, 1, 9)), torch.float32),
        (partial(setups.deform, (2, 4, 5, 6), offset_groups=2), torch.float16),
        (partial(setups.dcnv4, (1, 4, 5, 16), 2), torch.float32),
        (partial(grids.crowded_grid, 2, **SMALL_GRID), torch.float32),
        (partial(setups.dcnv3, (1, 4, 5, 16), 2), torch.float16),
        (partial(attention.attention, None, "fused", [(3, 4), (2, 2)]), torch.float32),
        (partial(grids.ray_bounds, 9, 0.1), torch.float32),
        (partial(grids.ray_samples, 9, 0.1), torch.float32),
        (partial(grids.mesh, 0.1, 2), torch.float32),
    ],
)
def test_each_kind_of_setup_passes_its_check(cpu, build, dtype):
    jobs.Problem(Case("op", "small", "", build, 1, dtype)).check()


def test_attention_by_grid_sample_is_the_same_function(cpu):
    build = partial(attention.attention, 5, "grid_sample", [(3, 4), (2, 2)])
    sides = jobs.Problem(Case("op", "small", "", build, 1)).sides()
    jobs.verify(sides[jobs.OURS](), sides["grid_sample"](), 1e-4)


def test_a_wrong_mesh_is_refused(cpu):
    setup = grids.mesh(0.1)
    wrong = replace(setup, ours=lambda values, weights: setup.ours(-values, weights))
    with pytest.raises(jobs.WrongResult, match="the output differs"):
        jobs.Problem(Case("op", "inside out", "", lambda: wrong, 1)).check()


def test_the_cases_can_be_told_apart_and_sent_to_a_worker():
    assert len({str(case) for case in pickle.loads(pickle.dumps(CASES))}) == len(CASES)
    operators = sorted({case.operator for case in CASES})
    assert sorted(case.operator for case in CASES if case.first_call) == operators
    assert command.chosen(["dcnv4", "tiny"])[1] == command.chosen(["first call"])[0] == []


@pytest.mark.parametrize("case", CHANGING, ids=str)
def test_there_are_new_sizes_for_every_call(case):
    sizes = jobs.sizes_of(case)
    timed = measure.MOST_ROUNDS * measure.STEPS_IN_A_ROUND
    assert len(set(sizes)) == len(sizes) > 4 + timed + 2 * measure.WARM_UP + measure.PROFILED_STEPS
    assert [[length % 2 for length in size] for size in sizes[:3]] == [[0, 0], [0, 0], [1, 1]]


def test_a_timed_size_is_one_that_the_operator_has_never_seen(cpu):
    seen = []

    def build(size):
        setup = setups.points((1, 1, *size), (2, 2))
        return replace(setup, ours=lambda *t: seen.append(size) or setup.ours(*t))

    case = Case("op", "new sizes", "", build, 1, sizes=(range(2, 10), range(2, 10)))
    jobs.check_and_time(case)
    jobs.profile(case, "native")
    checked, measured = seen[:6], seen[6:]
    assert len(set(measured) - set(checked)) == len(measured) > 3 * measure.STEPS_IN_A_ROUND


def test_the_sides_take_turns_at_going_first(cpu):
    order = []
    times = measure.race(jobs.repeating({name: partial(order.append, name) for name in "abc"}))
    assert "".join(order[:: measure.STEPS_IN_A_ROUND]) == "abcbcacab"
    assert [len(found) for found in times.values()] == [3, 3, 3]


def test_launches_count_fills_and_copies_too(cpu):
    cost = measure.gpu_cost([lambda: True] * 2)
    assert (cost["launches"], cost["gpu_ms"]) == (3, 0.006)
    assert cost["kernels_ms"] == {"fill": 0.005, "Memset": 0.001}
    assert cost["kernel_launches"] == {"fill": 2, "Memset": 1}


@pytest.mark.parametrize(
    ("target", "peak", "compiled", "missed"),
    [
        (2, 20, [], []),
        (2.01, 20, None, ["time"]),
        (None, 21, None, ["memory"]),
        (2, 20, ["kernel"], ["compilations"]),
    ],
)
def test_the_verdict_is_against_the_fastest_peer_by_its_median(target, peak, compiled, missed):
    sides = {
        "slow": {"rounds_ms": [0.1, 3, 3], "peak_mib": 99},
        "fast": {"rounds_ms": [2, 2, 50], "peak_mib": 10},
        jobs.OURS: {"rounds_ms": [1, 1, 1], "peak_mib": peak},
    }
    row = rows.timed_row(replace(CASES[0], target=target), sides, compiled)
    assert (row["peer"]["name"], row["missed"], row["spread"]) == ("fast", missed, [2, 26])
    assert ("MISSED" in rows.timed_line(row)) == bool(missed)


def test_the_published_results_are_of_these_cases_and_targets():
    published = json.loads(command.PUBLISHED.read_text(encoding="utf-8"))
    found = [(r["operator"], r["case"], r["shapes"], r["target"]) for r in published["rows"]]
    assert found == [(case.operator, case.name, case.shapes, case.target) for case in CASES]


@pytest.mark.parametrize("slower", [False, True])
def test_the_page_shows_losses_and_misses_as_it_does_wins(cpu, monkeypatch, slower):
    from tools.site import speed, tables

    def row(case):
        ours = {"rounds_ms": [4 if slower else 0.01] * 3, "peak_mib": 30 if slower else 5}
        sides = {"peer": {"rounds_ms": [1, 1, 1], "peak_mib": 10}, jobs.OURS: ours}
        found = rows.timed_row(case, sides, ["kernel"] * slower if case.sizes else None)
        for side in ("ours", "peer"):
            found[side] |= measure.gpu_cost([lambda: True])
        return found

    first_calls = [rows.first_call_row(CASES[0], 9 if slower else 7)]
    results = {"rows": [row(case) for case in CASES], "first_calls": first_calls}
    monkeypatch.setattr(speed, "load", lambda name: results)
    for page in (tables.written("speed-table", "dcnv4"), tables.written("speed-first-calls")):
        assert ("**missed**" in page, "met" in page) == (slower, not slower)
    misses = tables.written("speed-misses")
    for words in ("| 0.25× |", "memory | 3× |", "no compilation | 1 |", "| 9 s |"):
        assert (words in misses) == slower
    # The crowded grid has a target, but no original to be faster than.
    assert "3 of 3 cases, at" in tables.written("speed-headline").splitlines()[-2]
    assert tables.written("speed-gpu-losses") == "There is no such case."


def faulty(fault):
    setup = setups.points((1, 1, 4, 4), (2, 2))

    def ours(*tensors):
        if fault == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "breaks CUDA":
            torch.cuda.is_initialized = lambda: True
            torch.cuda.synchronize = lambda: 1 / 0
        return setup.ours(*tensors) * {"wrong": 2, "raises": None}.get(fault, 1)

    def peers():
        if fault == "hangs":
            time.sleep(600)
        if fault == "no peer":
            raise ImportError("No module named 'peer'")
        return setup.peers()

    return replace(setup, ours=ours, peers=peers)


def compiling_for_each_remainder(size):
    """Tells Triton's listener what Triton would, for a kernel that is specialised on oddness."""
    from triton import knobs

    if knobs.compilation.listener and size[0] % 2 not in COMPILED:
        COMPILED.add(size[0] % 2)
        knobs.compilation.listener(src=type("Source", (), {"name": "kernel"}), cache_hit=True)
    return setups.points((1, 1, *size), (2, 2))


COMPILED = set()
FAULTS = ("raises", "wrong", "dies", "breaks CUDA", "hangs", "no peer")
HEALTHY = (
    Case("op", "plain", "", partial(faulty, None), 1e-3, first_call=True, scales=True),
    Case("op", "resized", "", compiling_for_each_remainder, 1e-3, sizes=(range(2, 14),) * 2),
    Case("grid", "crowded", "", partial(grids.crowded_grid, 2, **SMALL_GRID), 99, scales=True),
)


def pretend_main(folder, program):
    """A whole run on the CPU. It has a process of its own, since it forks."""
    pretend_gpu(setattr)
    torch.set_num_threads(1)
    stages.LIBRARIES = ("inbounds",)
    scaling.has_gpu = command.has_gpu = lambda: True
    scaling.CASES = command.CASES = HEALTHY
    command.PUBLISHED = scaling.RESULTS = Path(folder, "published.json")
    command.PARTIAL = Path(folder, "partial.json")
    if program == "faults":
        workers.JOB_SECONDS = 15
        command.CASES = (*[Case("op", f, "", partial(faulty, f), 1) for f in FAULTS], HEALTHY[0])
    assert not {"inbounds", "triton"} & set(sys.modules)
    sys.exit(scaling.main() if program == "scaling" else command.main())


def run(folder, program, *words):
    code = f"import {__name__} as t; t.pretend_main({str(folder)!r}, {program!r})"
    done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
    files = {path.stem: json.loads(path.read_text()) for path in folder.glob("*.json")}
    return done.returncode, done.stdout + done.stderr, files


@pytest.mark.slow
def test_a_whole_run_is_published_and_a_part_is_not(tmp_path):
    status, log, files = run(tmp_path, "healthy", "plain")
    assert (status, list(files), len(files["partial"]["rows"])) == (0, ["partial"], 1), log

    status, log, files = run(tmp_path, "healthy")
    assert status == 0 and "2 met, 2 missed, 0 failed, 0 not run" in log, log
    plain, resized, crowded = files["published"]["rows"]
    assert plain["ours"]["launches"] == plain["peer"]["launches"] == len(EVENTS)
    assert (resized["compilations"], resized["missed"]) == ({"kernel": 1}, ["compilations"])
    assert (crowded["peer"]["name"], crowded["missed"]) == ("spread points", ["time"])
    assert [row["case"] for row in files["published"]["first_calls"]] == ["plain"]


@pytest.mark.slow
def test_a_case_that_fails_is_reported_and_loses_no_other(tmp_path):
    status, log, files = run(tmp_path, "faults", "--no-first-calls")
    assert status == 1 and "1 met, 0 missed, 5 failed, 1 not run" in log, log
    assert list(files) == ["partial"] and files["partial"]["rows"][0]["ours"]["gpu_ms"]
    assert {f["case"] for f in files["partial"]["failures"]} == {f"op, {f}" for f in FAULTS}
    for words in ("TypeError", "the output differs", "status -9", "after 15 s", "peer is missing"):
        assert words in log


@pytest.mark.slow
def test_scaling_measures_each_case_at_both_sizes(tmp_path):
    status, log, files = run(tmp_path, "scaling")
    assert status == 0, log
    assert [row["ten_times"]["peak_mib"] for row in files["published"]["rows"]] == [2, 2]
