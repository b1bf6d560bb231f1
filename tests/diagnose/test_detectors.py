"""Each detector's whole path, on a GPU that is simulated with host memory."""

import pytest

from inbounds.diagnose import isolate
from inbounds.diagnose.detectors.table import DETECTORS
from tests.diagnose.examples import EXAMPLES, PRELUDE, skip_unless_half_offsets_wrap

# In one group, so that the device is compiled once.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("simulated")]

MODEL = """
class Block(torch.nn.Module):
    def __init__(self, table):
        super().__init__()
        self.table = table
    def forward(self, *numbers):
        return device.shift(self.table, sizes(*numbers))
"""


@pytest.fixture
def found(diagnosis, simulated_gpu):
    def find(source, kind, sure=True, **options):
        report = diagnosis(PRELUDE + source, env=simulated_gpu, **options)
        assert report.finding and report.finding.kind == kind, report
        assert report.finding.sure == sure and report.exit_code == 1
        assert len(str(report).splitlines()) <= 24, report
        assert type(report).from_json(report.to_json()) == report
        return report.finding

    return find


@pytest.mark.parametrize("detector", DETECTORS, ids=lambda detector: detector.name)
def test_each_detector_names_its_bug_and_clears_the_mended_script(
    diagnosis, simulated_gpu, found, detector
):
    if detector.name == "16-bit overflow":
        skip_unless_half_offsets_wrap()
    example = EXAMPLES[detector.name]
    others = [other.skip_name for other in DETECTORS if other.skip_name and other != detector]

    finding = found(example.source.format(example.bug), detector.name, skip=others)
    assert finding.tensor.label == example.tensor

    mended = PRELUDE + example.source.format(example.fix)
    report = diagnosis(mended, env=simulated_gpu, skip=others)
    statuses = {check.detector: check.status for check in report.checks}
    assert report.exit_code == 0, report
    assert statuses.get(detector.name) == (None if detector.is_rare else "clear"), report


def test_a_host_tensor_is_told_from_one_that_belongs_there(found):
    finding = found(
        MODEL
        + """
stays = Block(torch.from_numpy(numpy.ones(8, "float32")))
model = torch.nn.ModuleList([torch.nn.ReLU(), stays]); del stays
model[1](8, 8, 0, 0)
""",
        "wrong device",
    )
    assert finding.tensor.names == ("model.1.table",) and finding.tensor.role == "argument `source`"
    assert "from_numpy" in finding.tensor.made_at.source and "register_buffer" in finding.remedy
    assert (finding.call.name, finding.call.kind) == ("device.shift", "extension")
    assert [site.source[:8] for site in finding.call.stack] == ["return d", "model[1]"]


def test_a_host_tensor_that_is_refused_with_an_exception(found):
    finding = found(
        """
@torch.library.custom_op("user::multiply", mutates_args=())
def multiply(values: torch.Tensor, factors: torch.Tensor) -> torch.Tensor:
    if not factors.untyped_storage().resizable(): raise ValueError("cpu tensor?")
    return values * factors
multiply.__globals__ = globals()  # as a Triton kernel has
x, scale = torch.ones(8), torch.from_numpy(numpy.ones(8, "float32"))
multiply(x, scale)
""",
        "wrong device",
    )
    assert finding.tensor.names == ("scale",) and "cpu tensor?" in finding.what


@pytest.mark.parametrize(
    ("numbers", "label", "what"),
    [
        ("8, 8, step == 2, 0", "`model.table`", "reads past its end"),
        ("8, 8, 0, -1", "the call's result", "writes before its start"),
        ("7, 8, 0, 0", "the call's result", "writes at least 4 bytes past its end"),
    ],
)
def test_a_silent_overrun_is_traced_to_its_allocation(found, numbers, label, what):
    source = f"model = Block(torch.ones(8))\nfor step in range(4): model({numbers})"
    finding = found(MODEL + source, "out of bounds")
    assert finding.tensor.label == label and what in finding.what and finding.index is None


@pytest.mark.triton
def test_an_overrun_in_a_triton_backward_names_both_passes(found):
    finding = found(
        """
import triton, triton.language as tl
@triton.jit
def double(out, x):
    tl.store(out + tl.arange(0, 16), 2 * tl.load(x + tl.arange(0, 16)))
class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x): return x * 2
    @staticmethod
    def backward(ctx, grad):
        padded, result = torch.ones(16), torch.empty(12)
        double[(1,)](result, padded)
        return result
y = Double.apply(torch.ones(12, requires_grad=True))
y.sum().backward()
""",
        "out of bounds",
    )
    assert finding.tensor.names == ("result",) and finding.tensor.role == "argument `out`"
    assert finding.call.backward and finding.call.kind == "Triton kernel"
    assert finding.call.stack[0].source.startswith("double[")
    assert finding.call.stack[-1].source.startswith("y = Double")


LOOK_UP = """
table, rows, columns = torch.ones(4, 4), torch.tensor([3, 0, {row}, 1]), torch.tensor([0, 3, 2, 1])
torch.ops.simulated.look_up(table, rows, columns, {asserting})
"""


@pytest.mark.parametrize("row", [4, 2**40], ids=["near", "over the fence"])
def test_an_overrun_names_the_index_that_led_there(found, row):
    finding = found(LOOK_UP.format(row=row, asserting=False), "out of bounds")
    assert (finding.tensor.label, finding.index.label) == ("`table`", "`rows`")
    assert (finding.position, finding.value, finding.call.kind) == ((2,), str(row), "operator")
    assert "chapters/03_sparse_grid" in finding.chapter


def test_an_assert_names_the_index(found):
    finding = found(LOOK_UP.format(row=-7, asserting=True), "bad index")
    assert (finding.tensor.label, finding.position, finding.value) == ("`rows`", (2,), "-7")


def test_a_raw_kernel_that_differs_between_runs(found):
    finding = found(
        """
import os
steady, unsteady, source = torch.zeros(2), torch.zeros(2), torch.ones(2)
noise = numpy.frombuffer(os.urandom(8), "float32")
raw.copy(steady.data_ptr(), source.data_ptr(), 2, 0, 0)
steady.sum()
raw.copy(unsteady.data_ptr(), noise.ctypes.data, 2, 0, 0)
""",
        "drift",
        sure=False,
        skip="bounds",
    )
    assert finding.tensor.label == "`unsteady`" and "(unsteady" in finding.call.stack[0].source


def test_a_raw_kernel_is_narrowed_by_replays(found):
    finding = found(
        """
out, source, other = torch.zeros(12), torch.ones(8), torch.ones(4)
earlier = source.data_ptr(), other.data_ptr()
torch.ones(1)
raw.copy(out.data_ptr(), earlier[0], 12, 0, 0)
""",
        "out of bounds",
    )
    assert finding.tensor.label == "`source`" and finding.call.kind == "raw kernel"
    assert finding.call.stack[0].source.startswith("raw.copy")


def test_a_raw_kernel_with_a_host_pointer(found):
    finding = found(
        """
array = numpy.ones(8, "float32")
raw.put_on_host(ctypes.c_void_p(array.ctypes.data))
out, source = torch.zeros(8), torch.from_numpy(array)
raw.copy(out.data_ptr(), source.data_ptr(), 8, 0, 0)
""",
        "wrong device",
    )
    assert finding.tensor.label == "`source`"


def test_a_fault_that_no_tensor_explains_is_called_unsure(found):
    finding = found("torch.ones(1); raw.copy(8, 8, 1, 0, 0)", "crash", False, skip=["bounds"])
    assert finding.tensor is None and "not watched" in finding.what


def test_one_drifting_bit_in_a_backward_pass(found):
    finding = found(
        """
class Wobble(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale): return x * scale
    @staticmethod
    def backward(ctx, grad): return device.wobble(grad), None
import weakref; dead = weakref.proxy(torch.nn.ReLU())
hidden = torch.nn.Linear(2, 5)(torch.randn(2))
(Wobble.apply(hidden, torch.ones(1, requires_grad=True)) * 3).sum().backward()
""",
        "drift",
        skip="bounds",
    )
    assert finding.tensor.label == "the gradient of `hidden`" and "in 1 of" in finding.what
    assert finding.tensor.made_at.source.startswith("hidden =")


def test_correct_calls_are_cleared_and_the_script_is_not_disturbed(diagnosis, simulated_gpu):
    report = diagnosis(
        PRELUDE
        + """
torch.manual_seed(0)
x, total, norm = torch.rand(7), torch.zeros(7), torch.nn.BatchNorm1d(1, momentum=0.5)
total += device.shift(x, sizes(7, 7, 0, 0))
copied = torch.zeros(7)
raw.copy(copied.data_ptr(), total.data_ptr(), 7, 0, 0)
norm(torch.ones(2, 1))
device.unwritten(x)
assert copied.equal(x) and norm.running_mean == 0.5 and abs(x[0] - 0.4963) < 1e-4
print(torch.cuda.memory_allocated())
""",
        env=simulated_gpu,
    )
    assert report.exit_code == 0 and {check.status for check in report.checks} == {"clear"}, report
    assert any("device.unwritten" in note for note in report.notes), report
    assert "Unseeded" not in str(report)


@pytest.mark.parametrize(("guard", "reason"), [("after", "SIGSEGV"), ("before", "")])
def test_an_isolated_run_gets_guard_pages_on_the_side_asked(script, simulated_gpu, guard, reason):
    overrun = script(PRELUDE + "device.shift(torch.ones(4), sizes(8, 8, 0, 0))")
    outcome = isolate(overrun, guard=guard, env=simulated_gpu)
    assert outcome.reason == reason, outcome.log


def test_the_memory_summary_counts_guarded_tensors(script, simulated_gpu):
    source = """
torch.cuda.memory.is_initialized = lambda: True
kept = torch.empty(3 << 20, dtype=torch.uint8)
print(torch.cuda.memory_summary(0))
"""
    outcome = isolate(script(PRELUDE + source), guard="after", env=simulated_gpu)
    assert outcome.kind == "clean" and "Allocated memory      |   3072 KiB" in outcome.log, (
        outcome.log
    )
