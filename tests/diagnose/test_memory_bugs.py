"""The further ways of the detectors for memory, on the simulated GPU."""

import pytest

from inbounds.diagnose.detectors.freed.order import Order
from inbounds.diagnose.detectors.table import DETECTORS
from tests.diagnose.examples import PRELUDE

simulated = pytest.mark.xdist_group("simulated")


@pytest.fixture
def report_on(diagnosis, simulated_gpu):
    def diagnose_with(source, *wanted):
        skip = [d.skip_name for d in DETECTORS if d.skip_name and d.skip_name not in wanted]
        report = diagnosis(PRELUDE + source, env=simulated_gpu, skip=skip)
        print(report, report.runs, sep="\n")
        return report

    return diagnose_with


def assert_names(report, kind, label, *sayings):
    finding = report.finding
    assert finding and (finding.kind, finding.tensor.label, finding.sure) == (kind, label, True)
    text = " ".join(str(report).split())
    assert all(saying in text for saying in sayings)


def test_a_wait_orders_only_what_was_launched_before_its_event():
    order = Order()
    first, event, second = order.launch("a"), order.record("a"), order.launch("a")
    assert not order.precedes(first, "b")

    order.stream_waits("b", event)
    order.stream_waits("c", order.record("b"))
    assert order.precedes(first, "c") and not order.precedes(second, "c")

    order.host_waits(order.record("a"))
    assert order.precedes(second, "d")


@pytest.mark.slow
@simulated
class TestOverflow:
    def test_a_raw_kernel(self, report_on):
        source = """
table = torch.empty(3, 2**30, dtype=torch.uint8)
raw.sum_rows(ctypes.c_void_p(table.data_ptr()), ctypes.c_long(3), ctypes.c_long(2**30))
"""
        assert_names(report_on(source, "overflow"), "32-bit overflow", "`table`", "at most 1 along")

    def test_a_call_that_refuses_to_make_a_large_result(self, report_on):
        source = """
@torch.library.custom_op("user::enlarge", mutates_args=())
def enlarge(x: torch.Tensor) -> torch.Tensor:
    if len(x) * 2**28 >= 2**31: raise RuntimeError("output must fit into 32-bit index math")
    return x.clone().expand(-1, 2**28)
images = torch.ones(12, 1)
enlarge(images)
"""
        report = report_on(source, "overflow")
        assert_names(report, "32-bit overflow", "`images`", "3,221,225,472", "at most 7 along")


@pytest.mark.slow
@simulated
class TestMisalignment:
    def test_of_two_views_off_a_boundary_the_one_that_matters_is_named(self, report_on):
        source = """
gate, query = torch.ones(40)[1:].split([1, 38])
device.load_rows(gate, query[None], 0)
"""
        report = report_on(source)
        assert_names(report, "misalignment", "`query`", "8 bytes off a 16-byte boundary")
        assert ".split(" in report.finding.tensor.made_at.source

    def test_rows_are_padded_and_the_kernel_is_told(self, report_on):
        source = "x = torch.ones(3, 9)\ndevice.load_rows(torch.ones(1), x, x.stride(0))"
        assert_names(report_on(source), "misalignment", "`x`", "rows 36 bytes apart")

    def test_a_raw_kernel(self, report_on):
        source = """
other, part = torch.ones(8)[1:], torch.ones(8)[3:]
other.data_ptr()
raw.load_wide(ctypes.c_void_p(part.data_ptr()))
"""
        assert_names(report_on(source), "misalignment", "`part`", "12 bytes off")


@pytest.mark.slow
@simulated
class TestIndexInFloats:
    def test_the_column_is_blamed_and_not_what_it_overruns(self, report_on):
        source = """
images = torch.ones(4, 8)
boxes = torch.column_stack([torch.arange(6.0), torch.full((6,), 2.5)])
device.crop(images, boxes)
"""
        report = report_on(source, "bounds")
        assert_names(report, "bad index", "`boxes`", "Column 0", "from 0 to 5", "from 0 to 3")
        assert report.finding.position == (4, 0)

    def test_a_number_is_rounded_by_an_assignment_to_a_column(self, report_on):
        source = """
records = torch.zeros(3, 2, dtype=torch.float16)
records[:, 0] = torch.tensor([5, 2049, 7])
records[:, 1] = 0.5
rows = records[1:, 0].long() + 1
torch.ones(4000).index_select(0, rows)
"""
        assert_names(report_on(source), "bad index", "`rows`", "is 2,049, and", "it is 2,050")

    @pytest.mark.parametrize(
        ("rows", "words"),
        [
            ("torch.ones(300).bfloat16().cumsum(0)", "held in bfloat16"),
            ("torch.arange(300.0).bfloat16()", "held in bfloat16"),
            ("torch.tensor([20], dtype=torch.uint8) * 19", "is 124, and with the same calls"),
        ],
        ids=["a running count", "a float made narrower", "a product of bytes"],
    )
    def test_other_ways_to_lose_an_index(self, report_on, rows, words):
        source = f"rows = ({rows}).long()\ntorch.ones(400)[rows]"
        assert_names(report_on(source), "bad index", "`rows`", words)

    @pytest.mark.parametrize(
        "use",
        [
            "torch.bincount(cells)",
            "torch.nn.functional.cross_entropy(torch.ones(1, 400, 1, 1), cells.view(1, 1, 1))",
            "torch.nn.EmbeddingBag(400, 2)(cells.view(1, 1))",
        ],
        ids=["a bin", "a pixel's class", "a bag"],
    )
    def test_other_uses_of_one(self, report_on, use):
        source = f"cells = (torch.tensor([20], dtype=torch.uint8) * 19).long()\n{use}"
        assert_names(report_on(source), "bad index", "`cells`", "it is 380")

    def test_a_hash_and_rounded_positions_are_no_finding(self, report_on):
        source = """
ids = torch.arange(1000, dtype=torch.int32)
torch.ones(97)[(ids * 1_000_000_007) % 97]
angles = (ids.bfloat16() * 0.1).cos()
torch.ones(1000)[angles.argsort()]
"""
        report = report_on(source)
        assert report.exit_code == 0 and "int32 values wrap around" in report.notes[0]


@pytest.mark.slow
@simulated
class TestUnwritten:
    def test_a_comparison_that_hides_nan_is_found_with_ones(self, report_on):
        source = "scores = torch.empty(8)\nprint((scores > 0.5).sum().item())"
        assert_names(report_on(source, "unwritten"), "unwritten memory", "`scores`", "with ones")

    def test_of_two_allocations_the_one_that_matters_is_named(self, report_on):
        source = """
rows, spare = torch.empty(4, dtype=torch.long), torch.empty(4)
torch.where(torch.zeros(4) > 0, spare, 1.0).sum().item()
torch.ones(3)[rows.int()]
"""
        report = report_on(source, "unwritten")
        assert_names(report, "unwritten memory", "`rows`", "the script fails")

    def test_a_tensor_that_has_grown(self, report_on):
        source = "history = torch.ones(2)\nhistory.resize_(5)\nprint(history)"
        assert_names(report_on(source, "unwritten"), "unwritten memory", "`history`", "3 of the 5")

    def test_padding_that_a_loaders_worker_leaves(self, diagnosis):
        source = """
import torch
def collate(rows):
    lengths = torch.empty(len(rows))
    padded = torch.empty(len(rows), 4)
    for number, row in enumerate(rows):
        lengths[number] = len(row)
        padded[number, : len(row)] = row
    return padded, lengths
rows = [torch.ones(length) for length in (4, 2)]
for batch, lengths in torch.utils.data.DataLoader(rows, 2, num_workers=1, collate_fn=collate):
    print((batch.sum(1) / lengths).tolist())
"""
        report = diagnosis(source, skip=["drift"])
        print(report, report.runs)
        assert_names(report, "unwritten memory", "`batch`", "2 of the 8")
        assert report.finding.tensor.made_at.source.startswith("padded =")

    def test_an_array_from_numpy(self, report_on):
        source = """
import pickle
assert pickle.loads(pickle.dumps(numpy.empty)).__class__ is len.__class__
vectors = numpy.empty((3, 4), "float32")
vectors[:2] = numpy.random.default_rng(0).normal(size=(2, 4))
table = torch.tensor(vectors)
print(table.sum().item())
"""
        report = report_on(source, "unwritten")
        assert_names(report, "unwritten memory", "`table`", "`numpy.empty`", "4 of the 12")
        assert report.finding.tensor.made_at.source.startswith("vectors =")

    def test_a_buffer_that_is_saved_half_full_is_only_noted(self, report_on):
        source = """
buffer = torch.empty(8)
buffer[:3] = 1
torch.save(buffer, "buffer.pt")
print(torch.where(torch.zeros(8) > 0, buffer, 1.0).sum().item())
"""
        report = report_on(source, "unwritten")
        assert report.exit_code == 0 and any("leave PyTorch" in note for note in report.notes)

    def test_a_cache_that_is_read_only_where_it_was_written_is_clear(self, report_on):
        source = """
cache, slots = torch.empty(8, 2), torch.tensor([1, 5])
cache[slots] = torch.ones(2, 2)
print(cache[slots].sum().item(), cache[1].sum().item())
"""
        report = report_on(source, "unwritten")
        assert (report.exit_code, report.notes, len(report.runs)) == (0, (), 2)


STREAMS = """
upload, compute, buffer = torch.cuda.Stream(), torch.cuda.current_stream(), torch.zeros(100)
for step in range(6):
    {before}
    with torch.cuda.stream(upload):
        buffer.fill_(step)
    {after}
    buffer.sum()
"""
WAITS = {"before": "upload.wait_stream(compute)", "after": "compute.wait_stream(upload)"}

GRAPH = """
out, weights, graph = torch.zeros(4), torch.ones(4), torch.cuda.CUDAGraph()
graph.capture_begin(); graph.add(out, weights); graph.capture_end()
graph.replay()
{}
graph.replay()
"""


@pytest.mark.slow
@simulated
class TestFreed:
    @pytest.mark.parametrize(("missing", "does"), [("after", "reads"), ("before", "overwrites")])
    def test_a_missing_wait(self, report_on, missing, does):
        report = report_on(STREAMS.format_map(WAITS | {missing: "pass"}), "freed")
        assert_names(report, "stream race", "`buffer`", f"This call {does} it")

    def test_a_write_by_a_call_that_returns_nothing(self, report_on):
        source = STREAMS.replace("buffer.fill_(step)", "torch._foreach_add_([buffer], 1)")
        report = report_on(source.format_map(WAITS | {"after": "pass"}), "freed")
        assert_names(report, "stream race", "`buffer`", "This call reads it")

    def test_streams_that_wait_need_no_trial(self, report_on):
        report = report_on(STREAMS.format_map(WAITS), "freed")
        assert (report.exit_code, len(report.runs)) == (0, 1)

    def test_a_wait_that_was_not_seen_is_shown_by_the_trial(self, report_on):
        unseen = WAITS | {"after": "compute.ends = max(compute.ends, upload.ends)"}
        report = report_on(STREAMS.format_map(unseen), "freed")
        assert (report.exit_code, len(report.runs)) == (0, 2)

    @pytest.mark.parametrize(
        ("name", "line", "shown"),
        [
            ("weights", "weights = torch.ones(4) * 2", "other results"),
            ("out", "out.resize_(100)", "overwrote them"),
        ],
    )
    def test_a_tensor_that_a_graph_has_captured(self, report_on, name, line, shown):
        report = report_on(GRAPH.format(line), "freed")
        assert_names(report, "freed memory", f"`{name}`", shown)
        assert dict(report.finding.related)["freed at"].source == line

    def test_new_values_that_are_copied_in_are_clear(self, report_on):
        report = report_on(GRAPH.format("weights.copy_(torch.rand(4))"), "freed")
        assert (report.exit_code, len(report.runs)) == (0, 1)
