"""The recorder and the comparison, on a script with one flaw at a time."""

import json
import os
import subprocess
import sys

import pytest

from inbounds.repeat import record, wording
from inbounds.repeat.comparison import Comparison
from inbounds.repeat.runs import Reader
from tests.repeat.train import CAUSE_OF_OTHER_LABELS

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("repeat")]

FLAWED = {
    "weights": ("step 1", "the initial weights", "Net.first.weight, before the step (4 of 6"),
    "weights,closure": ("step 1", "the initial weights", "Net.first.weight"),
    "data": ("step 3", "the data", "NumPy's global generator held another state"),
    "labels": ("step 1", CAUSE_OF_OTHER_LABELS, "the loss"),
    "dropout": ("step 2", "a seed", "torch's generator for the CPU"),
    "forward": ("step 1", "an operator", "Net's output"),
    "backward": ("step 1", "an operator", "the gradient of Net.norm.bias (4 of 6"),
    "backward,closure": ("step 1", "an operator", "the gradient of Net.norm.bias"),
    "no optimizer,forward": ("call 1", "an operator", "Net's output"),
    "no optimizer,forward,object": ("call 1", "an operator", "Net's output['scores']"),
    "no optimizer,forward,numbers": ("call 1", "an operator", "Net's output[0][0]"),
    "own loss": ("step 1", "the targets or the loss", "No output of a model"),
    "teacher": ("step 1", "the initial weights", "Linear.bias (1 of 2"),
    "frozen": ("step 1", "the initial weights", "Net.first.weight (1 of 6"),
    "metric,data": ("step 3", "the data", "Net's input"),
    "one pass,backward": ("call 2", "an operator", "the gradient of Net.norm.bias (4 of 6"),
    "no optimizer,weights": ("call 1", "the initial weights", "Net.first.weight"),
}
HEALTHY = {"closure": "6 steps", "metric": "6 steps", "no optimizer": "6 calls"}
HEALTHY |= {"no optimizer,object": "6 calls", "no optimizer,numbers": "6 calls"}
HEALTHY |= {"one pass": "2 calls", "plain": "6 steps"}  # the last, whose checkpoint is resumed


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traces")
    scenarios = [*FLAWED, *HEALTHY, "resume", "resume,forget optimizer"]
    command = [sys.executable, "-m", "tests.repeat.record_all", *scenarios]
    subprocess.run(command, cwd=folder, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, check=True)
    return lambda flaws, run=1: Reader(folder / flaws / str(run)).traces()


def verdict(first, second, may_resume=False, is_seeded=False):
    comparison = Comparison(first, may_resume)
    comparison.update(second, None)
    assert comparison.is_settled(None)
    if difference := comparison.first_difference():
        return wording.differs(difference, comparison, is_seeded)
    return wording.identical(comparison)


@pytest.mark.parametrize("flaws", FLAWED)
def test_the_step_the_cause_and_the_tensor_are_named(traces, flaws):
    step, cause, detail = FLAWED[flaws]
    text = verdict(traces(flaws), traces(flaws, 2))
    assert text.startswith(f"different at {step}\n") and f"{cause}. " in text and detail in text


@pytest.mark.parametrize("flaws", HEALTHY)
def test_unused_generators_and_evaluations_are_no_difference(traces, flaws):
    assert verdict(traces(flaws), traces(flaws, 2)).startswith(f"identical for {HEALTHY[flaws]}")


@pytest.mark.parametrize("flaws", ["weights", "dropout"])
def test_a_seed_is_advised_only_if_none_was_given(traces, flaws):
    assert "or pass --seed" in " ".join(verdict(traces(flaws), traces(flaws, 2)).split())
    text = " ".join(verdict(traces(flaws), traces(flaws, 2), is_seeded=True).split())
    assert "or pass --seed" not in text and "`torch.seed()`" in text


def test_a_resumed_run_is_compared_from_where_it_began(traces):
    text = verdict(traces("plain"), traces("resume"), may_resume=True)
    assert text == "identical for 3 steps, from step 4 of the record"
    text = verdict(traces("plain"), traces("resume,forget optimizer"), may_resume=True)
    assert text.startswith("different at step 4") and "the optimizer. " in text


def test_a_record_keeps_its_first_steps_whole(traces, tmp_path):
    path = tmp_path / "a record.json"
    record.save(record.Record(["train.py"], 7, traces("plain")), path, limit=4)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    loaded = record.load(path)
    assert (loaded.target, loaded.seed) == (["train.py"], 7)
    assert loaded.traces["rank 0"].steps == traces("plain")["rank 0"].steps[:4]
    assert os.listdir(tmp_path) == [path.name]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format": 2}, "`format` is 2"),
        ({"kind": "report"}, "did not write it"),
        ({"seed": "1"}, "`seed`"),
        ({"processes": []}, "no steps"),
        ({"processes": [3]}, "not a line"),
        ({"processes": [[["step", [["loss", 0, "", "", ""]]]]]}, "not a group"),
    ],
)
def test_a_damaged_record_is_refused(traces, tmp_path, change, words):
    path = tmp_path / "record.json"
    record.save(record.Record([], None, traces("plain")), path, limit=1)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ValueError, match=words):
        record.load(path)
