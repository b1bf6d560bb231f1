"""The first NaN or infinity, in whole programs and in their healthy twins."""

from pathlib import Path
from typing import NamedTuple

import pytest

from inbounds.diagnose import diagnose
from inbounds.diagnose.detectors.non_finite.scaling import HOPELESS_STREAK, Scaling
from inbounds.diagnose.detectors.table import DETECTORS
from tests.diagnose.fork_server import WITH_DYNAMO

PROGRAMS = Path(__file__).with_name("programs") / "non_finite"
KIND = "NaN or infinity"
OTHERS = [each.skip_name for each in DETECTORS if each.skip_name and each.name != KIND]


class Expected(NamedTuple):
    label: str
    line: str
    step: int
    words: str


EXPECTED = {
    "padded_attention.py": Expected(
        "the result of aten::_softmax in `model.pool`", "softmax", 4, "`scores`, apart from its"
    ),
    "pairwise_distances.py": Expected(
        "the gradient of `squared`", "sqrt", 1, "It reaches the weights"
    ),
    "scaled_regression.py": Expected(
        "the result of aten::addmm in `model.0`", "model(prices)", 1, "overflows float16"
    ),
}


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def run(request):
    """On the CPU the other detectors are left out, to save time."""
    if request.param == "cpu":
        request.getfixturevalue("script")
    options = {
        "skip": OTHERS if request.param == "cpu" else (),
        "env": WITH_DYNAMO,
        "progress": None,
    }
    return lambda name, *args: diagnose(PROGRAMS / name, *args, **options)


def status(report):
    return {check.detector: check.status for check in report.checks}[KIND]


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPECTED)
def test_the_call_where_it_began_is_named(run, name):
    report, expected = run(name), EXPECTED[name]
    finding = report.finding
    assert finding and (finding.kind, finding.sure) == (KIND, True), report
    assert (finding.tensor.label, finding.step) == (expected.label, expected.step), report
    assert expected.line in finding.call.stack[0].source and expected.words in finding.what, report


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPECTED)
def test_the_twin_is_clear_though_it_has_masks_or_skipped_steps(run, name):
    report = run(name, "--mended")
    assert report.exit_code == 0 and status(report) == "clear", report


@pytest.mark.slow
def test_a_nan_in_the_data_is_traced_to_its_sample(diagnosis):
    source = """
import numpy, torch
from torch.utils.data import DataLoader, Subset, TensorDataset
table = numpy.ones((20, 4), "float32"); table[17, 2] = numpy.nan
part = Subset(TensorDataset(torch.from_numpy(table)), range(10, 20))
model = torch.nn.Linear(4, 1)
for (rows,) in DataLoader(part, 4, shuffle=True, num_workers=1):
    model(rows).sum().backward()
"""
    report = diagnosis(source, skip=OTHERS)
    assert report.finding.tensor.label == "`rows`" and report.finding.sample == 7, report
    assert "index 17 in the whole" in str(report) and "No watched call" in report.finding.what
    assert "`num_workers=0`" in report.finding.remedy


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
def test_a_report_of_nothing_says_whether_a_loaders_workers_went_unwatched(diagnosis, workers):
    source = f"""
import torch
for rows in torch.utils.data.DataLoader(torch.ones(8, 4), 4, num_workers={workers}):
    rows.sum()
"""
    report = diagnosis(source, skip=OTHERS)
    assert report.exit_code == 0 and report.coverage.processes == 1, report
    assert any("workers are not watched" in note for note in report.notes) == bool(workers)


@pytest.mark.slow
@pytest.mark.parametrize(
    "sample", ["1 / torch.tensor([i - 6.0])", "torch.tensor([rows[i]])", "numpy.float32([rows[i]])"]
)
def test_so_is_one_that_shows_while_a_loader_makes_its_batch(diagnosis, sample):
    source = f"""
import numpy, torch
rows = [1.0] * 6 + [torch.nan, 1.0]
class Rows(torch.utils.data.Dataset):
    def __len__(self): return 8
    def __getitem__(self, i): return {sample}
for batch in torch.utils.data.DataLoader(Rows(), 4, shuffle=True):
    torch.nn.Linear(1, 1)(batch).sum().backward()
"""
    assert diagnosis(source, skip=OTHERS).finding.sample == 6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ("torch.multinomial(logs.exp() * logs, 1)", "makes the script fail"),
        ("assert logs.detach().isfinite().all()", "makes the script fail"),
        ("if (logs * 0).sum().isnan(): print('giving up')", "no backward pass follows"),
    ],
    ids=["an operator refuses it", "the script does", "the script stops training"],
)
def test_one_that_ends_the_script_is_traced_back(diagnosis, ending, words):
    source = f"import torch\nlogs = torch.tensor([0.0, 2.0], requires_grad=True).log()\n{ending}"
    finding = diagnosis(source, skip=OTHERS).finding
    assert (finding.kind, finding.tensor.label, finding.value) == (KIND, "`logs`", "-inf")
    assert words in finding.what and "lies in [0, 2], and is 0 there" in finding.what


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    [
        "torch.nn.BatchNorm1d(1)(torch.zeros(2, 1).log())",
        """
table = torch.nn.Embedding(3, 1, sparse=True)
(table(torch.tensor([1])) * 0).sqrt().sum().backward()
with torch.no_grad(): table.weight -= table.weight.grad
""",
    ],
    ids=["running statistics", "a sparse gradient"],
)
def test_other_ways_into_the_weights(diagnosis, source):
    finding = diagnosis(f"import torch\n{source}", skip=OTHERS).finding
    assert finding.call.name in ("aten::log", "aten::div") and "the weights" in finding.what


@pytest.mark.slow
def test_those_that_a_script_handles_are_not_blamed_for_its_failure(diagnosis):
    source = """
import math, torch
x = torch.rand(5, 3, requires_grad=True)
with torch.no_grad(): x[:2] *= 2
targets = torch.ones(5, 3); targets[0, 1] = math.nan; known = ~targets.isnan()
nearest = torch.cdist(x, x).detach().fill_diagonal_(math.inf).min(1).values
extra = x[x > 9].mean()
if extra.isnan(): extra = 0
priors = (torch.tensor([0.0, 0.5, 0.5]).log() + x).logsumexp(-1)
((x - 1)[known].sum() + nearest.sum() + extra + priors.sum()).backward()
print((torch.zeros(1) / 0).item())
open("no such file")
"""
    report = diagnosis(source, skip=OTHERS)
    assert report.exit_code == 2 and status(report) == "clear", report
    assert any("A NaN from aten::div" in note for note in report.notes), report


@pytest.mark.parametrize(
    ("in_loss", "scale", "is_finding"),
    [(False, 2.0**10, False), (False, 2.0**-20, True), (True, 2.0**10, True)],
)
def test_skipped_steps_matter_only_if_no_smaller_scale_can_help(in_loss, scale, is_finding):
    scaling, verdicts = Scaling(), []
    for _ in range(HOPELESS_STREAK):
        scaling.loss, scaling.gradient = "loss" if in_loss else None, "gradient"
        verdicts.append(scaling.step_ended(skipped=True, scale=scale))
    assert not any(verdicts[:-1]) and bool(verdicts[-1]) == is_finding
