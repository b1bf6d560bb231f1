"""What the small calls of `test_calls` do not reach: bad indices, odd values, and large sizes."""

import math
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

import inbounds
from inbounds.diagnose import isolate
from tests.aten.calls import CALLS, input_for, integers
from tests.aten.switch import switched_on
from tests.support import assert_close, assert_same_bits, evaluate, seeded

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
HERE = Path(__file__).parent


def sums_of(*groups, device):
    """Each group's values go to one place, among enough zeros to be added as integers."""
    values = [value for group in groups for value in (*group, *[0.0] * 20)]
    places = [place for place, group in enumerate(groups) for _ in range(len(group) + 20)]
    out = torch.zeros(len(groups), device=device)
    return out.scatter_add_(0, torch.tensor(places, device=device), out.new_tensor(values))


def test_infinities_and_nans_reach_their_own_sum_alone(device, repeatable, reached):
    inf, nan = math.inf, math.nan
    groups = [(1, inf, inf), (-inf, 2), (inf, -inf), (nan, 1), (3e38, 3e38), (1.5, 2)]
    with repeatable():
        sums = sums_of(*groups, device=device)
    assert "aten::scatter_add_" in reached
    expected = sums.new_tensor([inf, -inf, nan, nan, inf, 3.5])
    torch.testing.assert_close(sums, expected, rtol=0, atol=0, equal_nan=True)


def test_a_small_sum_keeps_its_accuracy_beside_a_huge_one(device, repeatable):
    with repeatable():
        sums = sums_of((1e30, 1e30), (1e-30, 2e-30), (1e7, 0.25, -1e7), device=device)
    torch.testing.assert_close(sums, sums.new_tensor([2e30, 3e-30, 0.25]), rtol=2e-7, atol=0)


@settings(max_examples=12)
@given(
    length=st.integers(1, 40),
    out_length=st.integers(1, 90),
    align_corners=st.booleans(),
    filter=st.sampled_from([("bilinear", False), ("bicubic", False), ("bicubic", True)]),
)
@pytest.mark.triton
def test_resizing_between_any_two_lengths(length, out_length, align_corners, filter):
    def resize(x):
        options = {"align_corners": align_corners and not filter[1], "antialias": filter[1]}
        return F.interpolate(x, (2, out_length), mode=filter[0], **options)

    x = seeded(1, 1, 2, length).to(DEVICE)
    stock = evaluate(resize, [x])
    with switched_on(DEVICE, set()):
        assert_close(evaluate(resize, [x]), stock, roundings=10)


def test_a_label_that_ctc_has_no_class_for_is_named(device, repeatable):
    log_probs = torch.zeros(5, 1, 4, device=device)
    with repeatable(), pytest.raises(inbounds.ArgumentError, match=r"label 4, but .* 4 classes"):
        F.ctc_loss(log_probs, torch.tensor([[1, 4]], device=device), [5], [2])


@pytest.mark.gpu
class TestOnAGPU:
    @pytest.mark.parametrize("what", ["label", "short line", "row", "index", "box"])
    def test_an_index_out_of_range_is_an_error(self, what):
        outcome = isolate(HERE / "out_of_range.py", what)
        assert "in range: fine" in outcome.log
        assert "device-side assert" in outcome.log and "out of bounds" in outcome.log

    @pytest.mark.parametrize(
        ("function", "target"),
        [
            (CALLS["bilinear"].function, "upsample_bilinear2d_backward"),
            (lambda x: F.pad(x, (1, 2, 2, 1), "replicate"), "replication_pad2d_backward"),
            (lambda x: F.max_pool3d(x, 2, 1, return_indices=True)[0], "max_pool3d_with_indices_b"),
            (CALLS["roi_align"].function, "_roi_align_backward"),
        ],
        ids=["interpolate", "pad", "max_pool3d", "roi_align"],
    )
    def test_pythons_slow_stand_ins_are_avoided(self, function, target, reached):
        x = input_for(CALLS["bilinear"], "cuda")
        stock = evaluate(function, [x])
        with switched_on("cuda", reached):
            assert_close(evaluate(function, [x]), stock, roundings=2)
        assert any(target in name for name in reached)

    @pytest.mark.parametrize("shape", [(1 << 21,), (3, 1 << 19)])
    def test_a_compiled_scan_of_a_long_line_repeats(self, shape):
        x = torch.randn(shape, device="cuda")
        with inbounds.deterministic():
            scan = torch.compile(lambda x: (x / 3).cumsum(-1).sin())
            first, *others = [evaluate(scan, [x]) for _ in range(8)]
        for other in others:
            assert_same_bits(other, first)

    def test_a_compiled_product_of_a_long_line_repeats(self):
        x = 1 + torch.randn(1 << 21, device="cuda") / 4096
        with inbounds.deterministic():
            product = torch.compile(lambda x: x.abs().cumprod(0))
            first, *others = [product(x) for _ in range(8)]
        assert_same_bits(others, [first] * 7)
        torch.testing.assert_close(first, x.double().cumprod(0).float())

    def test_a_network_of_the_common_operators_repeats_where_stock_does_not(self):
        def network(x):
            x = F.interpolate(F.pad(x, (3,) * 4, "reflect"), scale_factor=3.3, mode="bicubic")
            x = x + F.interpolate(F.adaptive_avg_pool2d(x, 7), x.shape[2:], mode="bilinear")
            return F.cross_entropy(x, integers(x, 5, 4, *x.shape[2:]))

        x = torch.randn(4, 5, 60, 60, device="cuda")
        stock = [evaluate(network, [x]) for _ in range(4)]
        assert any(not other[1].equal(stock[0][1]) for other in stock)
        with inbounds.deterministic():
            first, second = (evaluate(network, [x]) for _ in range(2))
        assert_same_bits(second, first)
        assert_close(first, stock[0], roundings=10)

    def test_more_than_two_to_the_31_elements(self):
        x = torch.zeros(36, 1, 4096, 4096, dtype=torch.bfloat16, device="cuda", requires_grad=True)
        with inbounds.deterministic():
            out = F.pad(x, (4000, 4000, 0, 1000), "replicate")
            assert out.numel() > 2**31
            (grad,) = torch.autograd.grad(out, x, torch.ones_like(out))
        assert grad[-1].equal(grad[0]) and grad[-1, 0, 5, 5] == 1 and grad[-1, 0, 5, 0] == 4000
