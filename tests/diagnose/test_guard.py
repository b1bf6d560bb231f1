from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import inbounds
from inbounds.diagnose import GuardUnavailable, guard_pages, isolate
from inbounds.diagnose.probe import guard
from tests.support import SCRIPTS


def planted(cases, side):
    with ThreadPoolExecutor(5) as pool:
        outcomes = pool.map(lambda case: isolate(SCRIPTS / "planted.py", *case, guard=side), cases)
        return [outcome.kind for outcome in outcomes]


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize(("side", "inside", "outside"), [("after", 999, 1000), ("before", 0, -1)])
def test_one_element_out_faults_ten_times_of_ten(side, inside, outside):
    cases = [(outside, "read"), (outside, "write")] * 5 + [(inside, "write")]
    assert planted(cases, side) == ["CUDA fault"] * 10 + ["clean"]


@pytest.mark.gpu
@pytest.mark.slow
def test_without_guard_pages_the_same_accesses_go_unnoticed():
    assert planted([(1000, "write"), (-1, "read")], None) == ["clean"] * 2


@pytest.mark.gpu
@pytest.mark.slow
def test_running_out_of_memory_says_so(tmp_path):
    script = tmp_path / "greedy.py"
    script.write_text("import torch\ntorch.empty(2**40, dtype=torch.uint8, device='cuda')")
    outcome = isolate(script, guard="after")
    assert outcome.kind == "unavailable" and "out of GPU memory" in outcome.reason, outcome.log


@pytest.mark.gpu
def test_it_is_too_late_once_cuda_is_in_use():
    torch.zeros(1, device="cuda")
    with pytest.raises(GuardUnavailable, match="already in use"):
        guard_pages()


@pytest.mark.slow
def test_without_a_gpu_a_guarded_run_is_unavailable():
    outcome = isolate(SCRIPTS / "planted.py", guard="after", env={"CUDA_VISIBLE_DEVICES": ""})
    assert outcome.kind == "unavailable" and "CUDA GPU" in outcome.reason
    assert outcome.reason.startswith("inbounds.diagnose.guard.GuardUnavailable: ")


def test_an_unknown_side_is_refused():
    with pytest.raises(inbounds.ArgumentError, match="`side` is 'both'"):
        guard_pages("both")


def test_a_missing_compiler_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(GuardUnavailable, match="'no-such-compiler' did not work"):
        guard.build(tmp_path)


@pytest.fixture(scope="module")
def on_host_memory(host_driver):
    """Runs lines of Python against the real allocator, over a driver that maps host memory."""
    folder = host_driver
    prelude = f"""
from ctypes import *
library = CDLL({str(guard.build(folder))!r})
after, before = library.allocate_guarded_after, library.allocate_guarded_before
release = library.release_guarded
after.restype = before.restype = c_void_p
after.argtypes = before.argtypes = c_size_t, c_int, c_void_p
release.argtypes = c_void_p, c_size_t, c_int, c_void_p
"""

    def run(lines):
        (folder / "script.py").write_text(prelude + lines)
        return isolate(folder / "script.py", env={"LD_LIBRARY_PATH": str(folder)})

    return run


@pytest.mark.parametrize("size", [16, 4000, 2**21, 2**21 + 16])
@pytest.mark.parametrize("side", ["after", "before"])
def test_the_next_byte_is_unmapped(on_host_memory, side, size):
    fill = f"p = {side}({size}, 0, None); memset(p, 1, {size}); assert p % 16 == 0; print('ok')\n"
    outcome = on_host_memory(fill + f"memset(p + {size if side == 'after' else -1}, 1, 1)")
    assert (outcome.log, outcome.reason) == ("ok\n", "SIGSEGV")


def test_freed_memory_is_reused_or_given_back(on_host_memory):
    outcome = on_host_memory("""
first = after(100, 0, None); release(first, 100, 0, None)
assert after(100, 0, None) == first != after(100, 0, None) and after(0, 0, None) is None
for count in (400, 450):  # more than are kept as spares, and together more than the driver has
    for p in [after(100, 0, None) for _ in range(count)]: release(p, 100, 0, None)
memset(after(900 << 20, 0, None), 1, 1)
""")
    assert outcome.kind == "clean", outcome.log


def test_exhaustion_gives_the_counts(on_host_memory):
    outcome = on_host_memory("for _ in range(600): after(4, 0, None)")
    assert outcome.kind == "unavailable"
    assert "out of GPU memory for 2 MiB more, with 512 tensors holding 1024 MiB" in outcome.reason


def test_a_mapping_that_fails_after_a_fault_is_reported_as_that_fault(on_host_memory):
    outcome = on_host_memory(
        "c_int.in_dll(CDLL('libcuda.so.1'), 'faulted').value = 1; after(4, 0, None)"
    )
    assert outcome.kind == "CUDA fault", outcome.log


def test_each_peer_that_can_reach_a_tensor_is_given_access(on_host_memory):
    """Of this driver's four devices, 0 and 1 are peers, and so are 2 and 3."""
    outcome = on_host_memory("""
driver = CDLL("libcuda.so.1")
c_int.in_dll(driver, "devices").value = 4
after(4, 2, None)
print(bin(c_int.in_dll(driver, "peers_allowed").value))
""")
    assert outcome.log == "0b1100\n"


def test_what_a_graph_has_allocated_is_never_given_to_another_tensor(on_host_memory):
    outcome = on_host_memory("""
capturing = c_int.in_dll(library, "capturing")
capturing.value = 1; captured = after(100, 0, None); capturing.value = 0
release(captured, 100, 0, None)
assert after(100, 0, None) != captured
memset(captured, 1, 100)
""")
    assert outcome.kind == "clean", outcome.log


STATISTICS = """
import torch
kept, freed = (torch.empty(2**20, dtype=torch.uint8, device="cuda") for _ in range(2))
del freed
print(torch.cuda.memory_allocated() >> 20, torch.cuda.max_memory_allocated() >> 20)
torch.cuda.reset_peak_memory_stats()
print(torch.cuda.max_memory_allocated() >> 20, torch.accelerator.memory_allocated() >> 20)
print(torch.cuda.memory_summary())
torch.accelerator.empty_cache()
"""


@pytest.mark.gpu
@pytest.mark.slow
def test_a_script_can_log_its_memory(tmp_path):
    (script := tmp_path / "logging_memory.py").write_text(STATISTICS)
    outcome = isolate(script, guard="after")
    assert outcome.kind == "clean" and outcome.log.startswith("1 2\n1 1\n"), outcome.log
    assert "1024 KiB" in outcome.log
