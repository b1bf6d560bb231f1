"""Whole programs with a bug in their use of memory, each beside its healthy twin."""

from pathlib import Path
from typing import NamedTuple

import pytest

from inbounds.diagnose import diagnose

PROGRAMS = Path(__file__).with_name("programs")
pytestmark = pytest.mark.slow


class Bug(NamedTuple):
    kind: str
    name: str  # one of the tensor's
    made: str  # a part of the line that made it
    says: str  # a part of the report
    needs: str = "torch"


OVERFLOW, MISALIGNED, UNWRITTEN = "32-bit overflow", "misalignment", "unwritten memory"
FREED, INDEX = "freed memory", "bad index"
BUGS = {
    "overflow/paged_cache": Bug(OVERFLOW, "cache", "cache =", "`page_table`, which is int32"),
    "overflow/logit_scaling": Bug(OVERFLOW, "logits", "logits =", "at most 16,383 along"),
    "overflow/second_half": Bug(OVERFLOW, "values", "torch.zeros(2", "second_half.py:15"),
    "overflow/pair_counts": Bug(OVERFLOW, "", "pairs.long()", "in 64 bits it is 2,450,000,031"),
    "misalignment/packed_weights": Bug(MISALIGNED, "memory", "flat[header:]", "12 bytes off"),
    "misalignment/odd_rows": Bug(MISALIGNED, "features", "labelled", "rows 4,100 bytes apart"),
    "unwritten/class_token": Bug(UNWRITTEN, "model.class_token", "torch.empty", "turns NaN"),
    "unwritten/dropped_batch": Bug(UNWRITTEN, "scores", "torch.empty", "6 of the 22"),
    "unwritten/short_grid": Bug(UNWRITTEN, "activated", "empty_like", "232 of the 1,000"),
    "freed/offloaded_activations": Bug(FREED, "activations", "layer(", "del activations"),
    "freed/one_side_product": Bug(FREED, "matrix", "matrix =", "counts ="),
    "freed/growing_table": Bug(FREED, "decoder.angles", "torch.rand(", "graph.replay()"),
    "freed/unawaited_upload": Bug("stream race", "batch", "host.to(", "wait_stream"),
    "float_index/split_batch": Bug(INDEX, "boxes", "all_boxes[", "from 0 to 1", "torchvision"),
    "float_index/padded_points": Bug(INDEX, "points", "pad(", "from -1 to 2"),
    "float_index/packed_records": Bug(INDEX, "items", ".long()", "above 256"),
}
# Written after public reports. They have no twins.
CASES = {
    "cases/transducer_batch": Bug(OVERFLOW, "logits", "to_vocab(", "at most 23", "torchaudio"),
    "cases/gated_cross_attention": Bug(MISALIGNED, "query", ".split(", "8 bytes off a 16-byte"),
    "cases/prefetched_batches": Bug(FREED, "batch", "arriving = host.to(", "record_stream"),
    "cases/half_summariser": Bug(
        "NaN or infinity", "", "generate(", "block.1.layer.1.DenseReluDense.wo", "transformers"
    ),
    "cases/region_classifier": Bug(INDEX, "rois", "column_stack", "Column 0", "torchvision"),
    "cases/reloaded_tagger": Bug(
        UNWRITTEN, "tagger.position_ids", "from_pretrained", "`from_pretrained`", "transformers"
    ),
}
WITHOUT_A_GPU = [
    "overflow/pair_counts",
    "unwritten/dropped_batch",
]


def diagnosed(name, *args, **options):
    report = diagnose(PROGRAMS / f"{name}.py", *args, progress=None, **options)
    print(report, report.runs, sep="\n")
    return report


def assert_found(report, bug):
    finding = report.finding
    assert finding and finding.kind == bug.kind and finding.sure
    assert bug.name in (finding.tensor.names or ("",))
    assert bug.made in finding.tensor.made_at.source
    assert bug.says in " ".join(str(report).split())


def assert_clear(report):
    assert report.exit_code == 0 and {check.status for check in report.checks} == {"clear"}


@pytest.mark.gpu
@pytest.mark.parametrize("name", [*CASES, *BUGS])
def test_the_tensor_and_the_line_that_made_it_are_named(name):
    bug = (BUGS | CASES)[name]
    pytest.importorskip(bug.needs)
    assert_found(diagnosed(name), bug)


@pytest.mark.gpu
@pytest.mark.parametrize("name", BUGS)
def test_the_mended_twin_is_clear(name):
    pytest.importorskip(BUGS[name].needs)
    assert_clear(diagnosed(name, "--mended"))


@pytest.mark.gpu
@pytest.mark.parametrize(
    "name", ["prefetcher", "double_buffer", "graphed_training", "graphed_layers"]
)
def test_correct_streams_and_graphs_are_clear(name):
    assert_clear(diagnosed(f"healthy/{name}"))


@pytest.mark.parametrize("name", WITHOUT_A_GPU)
@pytest.mark.usefixtures("script")
def test_some_bugs_are_found_without_a_gpu(name):
    assert_found(diagnosed(name, skip=["drift"]), BUGS[name])
    mended = diagnosed(name, "--mended", skip=["drift"])
    assert mended.exit_code == 0 and len(mended.runs) <= 2
