"""Healthy jobs with the usual frameworks get no finding, and leave no file."""

import os
from pathlib import Path

import pytest

from inbounds.diagnose import diagnose
from tests.diagnose.test_processes import TORCHRUN

JOBS = Path(__file__).with_name("jobs")
pytestmark = [pytest.mark.gpu, pytest.mark.slow]


@pytest.mark.parametrize(
    ("needs", "words", "processes"),
    [
        ("lightning", ["python", JOBS / "lightning_classifier.py"], 1),
        ("lightning", ["python", JOBS / "lightning_classifier.py", 2], 2),
        ("transformers", ["python", JOBS / "trainer_language_model.py"], 1),
        ("torch", [*TORCHRUN, JOBS / "two_ranks.py"], 2),
        ("torch", ["python", JOBS / "two_ranks.py", "--spawn"], 2),
    ],
    ids=["Lightning", "Lightning with two ranks", "Trainer", "torchrun", "spawn"],
)
def test_a_healthy_job_is_clear(tmp_path, monkeypatch, needs, words, processes):
    pytest.importorskip(needs)
    monkeypatch.chdir(tmp_path)
    is_command = words[0] != "python"
    report = diagnose(*words[not is_command :], command=is_command, progress=None, seconds=60)
    print(report, report.runs)
    assert report.exit_code == 0 and report.coverage.processes == processes
    assert report.coverage.steps and not report.coverage.stopped_by
    assert "another way" not in str(report) and not os.listdir(tmp_path)


def test_a_late_device_assert_is_followed_and_named(tmp_path):
    (script := tmp_path / "late.py").write_text("""
import time, torch
model = torch.nn.Sequential(torch.nn.Embedding(10, 4), torch.nn.Linear(4, 1)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(1, 1000):
    tokens = torch.randint(10, (5,), device="cuda")
    time.sleep(0.01)
    if step == 300: tokens[1] = 10
    model(tokens).square().mean().backward()
    optimizer.step()
""")
    report = diagnose(script, progress=None, seconds=0.5, skip=["drift", "bounds"])
    print(report, report.runs)
    finding = report.finding
    assert finding and (finding.tensor.label, finding.value, finding.step) == (
        "`tokens`",
        "10",
        300,
    )
    assert finding.call.occurrence < 299
