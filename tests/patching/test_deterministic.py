"""`inbounds.deterministic()`, and the options of `inbounds run` that do the same."""

import os
import random
import sys

import numpy as np
import pytest
import torch
from torch import use_deterministic_algorithms
from torch.backends import cudnn
from torch.nn import functional

import inbounds
from inbounds.patching import flags, tracebacks
from tests.patching.test_run import RUN, run


def state():
    return (
        torch.get_deterministic_debug_mode(),
        torch.utils.deterministic.fill_uninitialized_memory,
        cudnn.benchmark,
        cudnn.deterministic,
    )


HELD = (2, False, False, True)


@pytest.fixture(autouse=True)
def repeatable_convolutions(monkeypatch):
    monkeypatch.setattr(flags, "_said", set())


def test_it_nests_and_leaves_no_trace():
    before = state(), dict(os.environ), sys.excepthook
    with inbounds.deterministic(seed=1):
        with inbounds.deterministic() as inner:
            assert state() == HELD and repr(inner) == "inbounds.deterministic is on"
        cudnn.benchmark = True
        assert state() == HELD and os.environ["PYTHONHASHSEED"] == "1"
    assert (state(), dict(os.environ), sys.excepthook) == before
    assert inbounds.patch(only=[]).patched == ()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda: use_deterministic_algorithms(False), "turns deterministic algorithms off"),
        (lambda: use_deterministic_algorithms(True, warn_only=True), "sets warn_only"),
        (lambda: torch.set_deterministic_debug_mode("warn"), "sets warn_only"),
        (lambda: torch.set_deterministic_debug_mode(0), "turns deterministic algorithms off"),
        (lambda: setattr(cudnn, "benchmark", True), "sets cudnn.benchmark to True"),
        (lambda: setattr(cudnn, "deterministic", False), "sets cudnn.deterministic to False"),
    ],
)
def test_a_flag_holds_and_the_line_is_named_once(change, words, capsys):
    with inbounds.deterministic():
        use_deterministic_algorithms(True)
        change(), change()
        assert state() == HELD
    said = capsys.readouterr().err
    assert said.count("inbounds:") == 1 and words in said
    assert f"test_deterministic.py:{change.__code__.co_firstlineno}: (lambda:" in said


def test_cudnns_context_manager_cannot_turn_benchmarking_on(capsys):
    with inbounds.deterministic():
        with cudnn.flags(enabled=False):
            assert not capsys.readouterr().err
        with cudnn.flags(enabled=True, benchmark=True):
            assert not cudnn.benchmark and "with cudnn.flags(" in capsys.readouterr().err


def test_a_seed_reaches_every_generator_and_two_of_numpys_still_differ():
    def draws(seed):
        with inbounds.deterministic(seed):
            own = [np.random.default_rng().random() for _ in range(2)]
            return random.random(), np.random.rand(), torch.rand(()).item(), *own

    assert draws(5) == draws(5) and len({*draws(5), *draws(6)}) == 10
    assert np.random.default_rng().random() not in draws(5)


@pytest.mark.parametrize("seed", [-1, 2**32, 1.5, "1", False])
def test_a_bad_seed_is_refused_before_anything_changes(seed):
    with pytest.raises(inbounds.ArgumentError, match="`seed` is"):
        inbounds.deterministic(seed)
    assert not torch.are_deterministic_algorithms_enabled()


def shown(error, capsys):
    with inbounds.deterministic(), pytest.raises(RuntimeError) as caught:
        error()
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(sys, "excepthook", sys.__excepthook__)
        with inbounds.deterministic():
            sys.excepthook(caught.type, caught.value, caught.tb)
    return capsys.readouterr().err


def test_our_error_ends_on_the_users_line(capsys):
    image = torch.ones(1, 1, 2, 2).half()
    text = shown(lambda: functional.grid_sample(image, image[0], align_corners=True), capsys)
    files = [line for line in text.splitlines() if line.startswith("  File")]
    assert "ArgumentError: `grid`" in text and all(__file__ in line for line in files)


def test_what_cannot_repeat_gets_a_way_out(capsys):
    quantized = torch.quantize_per_tensor(torch.ones(2), 1.0, 0, torch.quint8)
    assert tracebacks.WAY_OUT in shown(lambda: quantized.resize_(5), capsys)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_sampling_on_the_cpu_stays_inside_its_image(dtype):
    memory = torch.full((3, 1, 257, 128), 7.0, dtype=dtype)
    image, corner = memory[1:2].fill_(1), torch.ones(1, 1, 1, 2, dtype=dtype)
    with inbounds.patch():
        assert functional.grid_sample(image, corner, align_corners=True).item() == 1


@pytest.mark.slow
def test_ranks_and_workers_repeat_without_drawing_alike_and_are_summed_up(tmp_path):
    source = """
import multiprocessing, random, sys, numpy as np, torch
def draw(*_):
    assert torch.get_deterministic_debug_mode() == 2
    draws = random.random(), np.random.rand(), np.random.default_rng().random(), torch.rand(1)[0]
    sys.stdout.write("".join(f"draw {value}\\n" for value in draws) + f"hash {hash('a')}\\n")
    sys.stdout.flush()
    return 0
if __name__ == "__main__":
    draw()
    list(torch.utils.data.DataLoader(range(2), num_workers=2, collate_fn=draw))
    torch.ones(2).put_(torch.tensor([0]), torch.ones(1))
    for method in sys.argv[1:]:
        child = multiprocessing.get_context(method).Process(target=draw)
        child.start(), child.join()
"""

    def lines(*methods, **variables):
        options = ("--deterministic", "--seed", "4", "--summary")
        code, log = run(tmp_path, source, *RUN, *options, "train.py", *methods, **variables)
        assert code == 0 and log.count("calls by route") == 1 and ": index 1\n" in log, log
        return {line for line in log.splitlines() if line.startswith(("draw", "hash"))}

    first, again, other_rank = lines("fork", "spawn"), lines("fork"), lines(RANK="1")
    assert len(first) == 5 * 4 + 1 and again < first and len(first & other_rank) == 1
