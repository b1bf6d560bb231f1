"""`inbounds doctor`."""

import re

import pytest
import torch

from inbounds.frontends.cli import main
from inbounds.runtime import triton_health
from tests.contract.problems import REGISTERED


@pytest.fixture
def doctor(machine, monkeypatch, capsys):
    """Call it for the exit status and the output, on a machine with two GPUs."""
    machine.cuda.device_count = lambda: 2
    machine.cuda.get_device_name = lambda device: "Some GPU"

    def run():
        with monkeypatch.context() as patches:
            for name in (
                "is_available",
                "device_count",
                "get_device_capability",
                "get_device_name",
            ):
                patches.setattr(torch.cuda, name, getattr(machine.cuda, name))
            return main(["doctor"]), re.sub(" +", " ", capsys.readouterr().out)

    return run


def test_a_healthy_machine(doctor):
    status, text = doctor()
    assert status == 0 and f"torch {torch.__version__}" in text
    assert re.search(r"^Triton 3\.", text, re.MULTILINE)
    assert f"C compiler {triton_health.c_compiler()}" in text
    assert "GPU 1 Some GPU, compute capability 9.0" in text
    assert all(f"\n{name} Triton Triton plain PyTorch\n" in text for name in REGISTERED)


def test_one_gpu_that_is_too_old(doctor, machine):
    machine.cuda.get_device_capability = lambda device: (6, 1) if device else (9, 0)
    status, text = doctor()
    assert status == 1 and "grid_sample Triton plain PyTorch plain PyTorch" in text
    assert "GPU 1: plain PyTorch, because GPU 1 has compute capability 6.1" in text


@pytest.mark.parametrize(("value", "shown"), [("reference", "plain PyTorch"), ("triton", "Triton")])
def test_the_variable_is_given_as_the_reason(doctor, monkeypatch, value, shown):
    monkeypatch.setenv("INBOUNDS_BACKEND", value)
    status, text = doctor()
    assert status == 0 and f"GPU 0: {shown}, because INBOUNDS_BACKEND is '{value}'" in text


def test_a_gpu_that_is_full(doctor, machine):
    machine.launch.side_effect = RuntimeError("CUDA error: out of memory\nmore")
    status, text = doctor()
    assert status == 1 and "cannot be used now (RuntimeError: CUDA error: out of memory)" in text


def test_no_gpu(doctor, machine):
    machine.cuda.is_available = lambda: False
    status, text = doctor()
    assert status == 0 and "GPU none" in text and "\ngrid_sample plain PyTorch\n" in text


def test_a_word_like_a_module_option_is_refused(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["doctor", "-mname"])
    assert "unrecognized arguments: -mname" in capsys.readouterr().err


@pytest.mark.parametrize("words", [["doctor"], ["run", "train.py"], ["diagnose", "train.py"]])
def test_every_command_refuses_a_bad_variable_at_once(words, monkeypatch, capsys):
    monkeypatch.setenv("INBOUNDS_BACKEND", "cuda")
    monkeypatch.setattr("os.execve", lambda *_: pytest.fail("the script was started"))
    with pytest.raises(SystemExit, match="2"):
        main(words)
    assert "INBOUNDS_BACKEND is 'cuda'" in capsys.readouterr().err
