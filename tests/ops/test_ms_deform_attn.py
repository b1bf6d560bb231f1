"""What is particular to ms_deform_attn. The contract has the rest."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import inbounds
from inbounds.ops.ms_deform_attn.function import OPERATOR
from tests.contract.problems.ms_deform_attn import attention_truth
from tests.support import (
    GPU,
    INTERPRETER,
    TRITON_TARGETS,
    assert_close,
    assert_same_bits,
    evaluate,
    scatter_method,
    seeded,
)


def inputs_for(pixels, taps, device, queries=3, heads=2, channels=4, spread=0.4):
    shapes = ((pixels, heads, channels), (queries, heads, *taps, 2), (queries, heads, *taps))
    value, locations, weights = (seeded(2, *shape, seed=n) for n, shape in enumerate(shapes))
    locations = ((locations * spread + 0.5) * 256).round() / 256 + 2**-12
    return [tensor.float().to(device) for tensor in (value, locations, weights)]


def check(target, inputs, shapes, starts=None, points=None):
    def ours(value, *rest):
        options = {"points_per_level": points, "backend": target.backend}
        return inbounds.ms_deform_attn(value, shapes, starts, *rest, **options)

    truth = partial(attention_truth, shapes=shapes, starts=starts, points=points)
    expected = evaluate(truth, [t.cpu().double() for t in inputs])
    for method in ("rounds", "sorting"):
        with scatter_method(method):
            assert_close(evaluate(ours, inputs), expected)


@settings(max_examples=8)
@given(
    shapes=st.lists(st.tuples(st.integers(1, 7), st.integers(1, 7)), min_size=1, max_size=5),
    points=st.integers(1, 5),
    heads=st.integers(1, 3),
    channels=st.sampled_from([1, 3, 12, 40]),
)
@pytest.mark.triton
def test_any_number_of_levels_points_heads_and_channels(shapes, points, heads, channels):
    target = GPU if torch.cuda.is_available() else INTERPRETER
    pixels = sum(height * width for height, width in shapes)
    check(
        target, inputs_for(pixels, (len(shapes), points), target.device, 3, heads, channels), shapes
    )


def test_levels_may_be_empty_out_of_order_and_apart(target):
    shapes = [(2, 3), (0, 5), (3, 3)]
    check(target, inputs_for(30, (3, 2), target.device), shapes, starts=[20, 4, 2])


def test_levels_may_be_given_as_numpy_arrays():
    shapes, (value, *points) = [(2, 3), (2, 2)], inputs_for(10, (2, 2), "cpu")
    got = inbounds.ms_deform_attn(value, np.array(shapes), np.array([0, 6]), *points)
    assert torch.equal(got, inbounds.ms_deform_attn(value, shapes, None, *points))
    with pytest.raises(inbounds.ArgumentError, match="16 in all"):
        inbounds.ms_deform_attn(value, np.array([(2, 3), (2, 5)]), None, *points)


def test_a_level_may_have_no_points(target):
    check(target, inputs_for(10, (3,), target.device), [(2, 3), (2, 2)], points=[0, 3])


def test_crowded_cells_at_the_edges(target):
    inputs = inputs_for(7, (2, 4), target.device, queries=80, heads=1, spread=0.3)
    check(target, inputs, [(2, 3), (1, 1)])


@pytest.mark.parametrize("target", TRITON_TARGETS, ids=str)
def test_short_strips_make_more_blocks_than_were_launched(target, monkeypatch):
    monkeypatch.setattr("inbounds.scatter.sorting.FULL_GPU", 1)
    check(target, inputs_for(235, (2, 4), target.device, 20, 1), [(1, 200), (5, 7)])


@pytest.mark.parametrize("target", TRITON_TARGETS, ids=str)
def test_a_batch_that_is_too_long_for_one_sort(target, monkeypatch):
    monkeypatch.setattr("inbounds.scatter.sorting.LONGEST_SORT", 30)
    check(target, inputs_for(10, (2, 2), target.device), [(2, 3), (2, 2)])


def test_no_queries(target):
    value, *points = inputs_for(6, (1, 2), target.device, queries=0)
    attend = partial(inbounds.ms_deform_attn, backend=target.backend)
    out, grad, *_ = evaluate(lambda v, *p: attend(v, [(2, 3)], None, *p), [value, *points])
    assert out.shape == (2, 0, 8) and not grad.any()


MISFITS = {
    "too large": ([(2, 3), (3, 3)], [0, 6], "15 in all, but `value` has 10"),
    "past the end": ([(2, 3), (2, 2)], [0, 7], "leave `value`"),
    "before the start": ([(2, 3), (2, 2)], [-1, 6], "leave `value`"),
    "overlapping": ([(2, 3), (2, 2)], [0, 5], "overlap"),
    "negative sides": ([(2, 3), (-2, -2)], [0, 6], "`spatial_shapes`"),
    "an area that wraps": ([(2, 3), (2**32, 2**32)], [0, 6], "but `value` has 10"),
}


@pytest.mark.parametrize("form", [list, torch.tensor])
@pytest.mark.parametrize("name", MISFITS)
def test_levels_that_do_not_fit_are_refused_where_the_host_can_read_them(name, form, target):
    (shapes, starts, words), (value, *points) = MISFITS[name], inputs_for(10, (2, 2), target.device)
    with pytest.raises(inbounds.ArgumentError, match=words):
        inbounds.ms_deform_attn(value, form(shapes), form(starts), *points, backend=target.backend)


@pytest.mark.parametrize("name", MISFITS)
def test_elsewhere_they_give_nan_and_no_gradient(name, target):
    tables = [torch.tensor(table, device=target.device) for table in MISFITS[name][:2]]
    inputs = inputs_for(10, (2, 2), target.device)
    out, *gradients = evaluate(lambda *t: OPERATOR(target.backend, *t, *tables, ()), inputs)
    assert out.isnan().all() and not any(gradient.any() for gradient in gradients)


def test_without_starts_the_levels_must_fill_the_values():
    value, *points = inputs_for(11, (2, 2), "cpu")
    with pytest.raises(inbounds.ArgumentError, match="10 in all, but `value` has 11"):
        inbounds.ms_deform_attn(value, [(2, 3), (2, 2)], None, *points)


def test_lists_and_tensors_of_either_width_agree(target):
    value, *points = inputs_for(10, (2, 2), target.device)
    shapes, tensor = [(2, 3), (2, 2)], partial(torch.tensor, device=target.device)
    first, *others = [
        inbounds.ms_deform_attn(value, *tables, *points, backend=target.backend)
        for tables in (
            (shapes, [0, 6]),
            (tensor(shapes), None),
            (tensor(shapes).int().T.contiguous().T, tensor([0, 6]).int()),
        )
    ]
    assert_same_bits(others, [first] * 2)


@pytest.mark.gpu
def test_a_list_of_shapes_can_be_captured():
    value, *points = inputs_for(10, (2, 2), "cuda")
    attend = partial(inbounds.ms_deform_attn, value, [(2, 3), (2, 2)], None, *points)
    expected, graph = attend(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = attend()
    graph.replay()
    assert_same_bits([captured], [expected])


class TestTheLayer:
    SHAPES = ((4, 6), (2, 3))

    def test_it_begins_by_averaging_along_each_heads_direction(self):
        layer = inbounds.MSDeformAttn(8, n_levels=2, n_heads=4, n_points=2)
        offsets = layer.sampling_offsets.bias.view(4, 2, 2, 2)
        directions = torch.tensor([[1.0, 0], [0, 1], [-1, 0], [0, -1]])
        torch.testing.assert_close(offsets[:, 1, 1], 2 * directions)
        assert not layer.sampling_offsets.weight.any() and not layer.attention_weights.bias.any()

    @pytest.mark.parametrize("box", [False, True])
    def test_an_offset_counts_in_pixels_or_in_parts_of_a_box(self, box):
        layer = inbounds.MSDeformAttn(1, n_levels=1, n_heads=1, n_points=2)
        for projection in (layer.value_proj, layer.output_proj):
            torch.nn.init.ones_(projection.weight)
        pixels = torch.arange(32.0).view(1, 32, 1)
        at = torch.tensor([1.5 / 8, 2.5 / 4, 1.0, 1.0][: 2 + 2 * box]).view(1, 1, 1, -1)
        out = layer(torch.ones(1, 1, 1), at, pixels, [(4, 8)], None)
        assert out.item() == pytest.approx(17 + (3 if box else 1.5))

    def test_padding_counts_as_zero(self):
        layer, tokens = inbounds.FlashDeformAttn(8, 2, 2, 2), torch.randn(2, 30, 8)
        padding = torch.tensor([[False], [True]]).expand(2, 30)
        out = layer(tokens, torch.rand(2, 30, 2, 2), tokens, self.SHAPES, None, padding)
        assert out[0].all() and not out[1].any()

    def test_it_compiles_whole_and_runs_under_autocast(self):
        layer, tokens = inbounds.MSDeformAttn(8, 2, 2, 2), torch.randn(2, 30, 8)
        arguments = (tokens, torch.rand(2, 30, 2, 2), tokens, self.SHAPES, None)
        expected = layer(*arguments)
        assert_close(
            [torch.compile(layer, backend="eager", fullgraph=True)(*arguments)], [expected]
        )
        with torch.autocast("cpu"):
            assert_close([layer(*arguments)], [expected], torch.bfloat16, roundings=8)

    def test_it_compiles_whole_when_the_shapes_come_from_maps_of_any_size(self):
        layer = inbounds.MSDeformAttn(8, 1, 2, 2)

        def attend(maps):
            tokens = maps.flatten(2).mT
            return layer(tokens, tokens[..., None, :2].sigmoid(), tokens, [maps.shape[2:]], None)

        compiled = torch.compile(attend, backend="eager", fullgraph=True)
        for maps in (seeded(2, 8, 6, 7).float(), seeded(2, 8, 9, 5).float()):
            assert_close([compiled(maps)], [attend(maps)])

    @pytest.mark.parametrize(
        ("wrong", "words"),
        [
            ({"query": torch.ones(30, 2, 8)}, "`query` has shape"),
            ({"input_padding_mask": torch.ones(2, 5).bool()}, "`input_padding_mask` has shape"),
            ({"input_spatial_shapes": None}, "`spatial_shapes` is None"),
        ],
    )
    def test_a_wrong_argument_is_named(self, wrong, words):
        arguments = {
            "query": torch.ones(2, 30, 8),
            "reference_points": torch.rand(2, 30, 2, 2),
            "input_flatten": torch.ones(2, 30, 8),
            "input_spatial_shapes": self.SHAPES,
            "input_level_start_index": None,
        }
        with pytest.raises(inbounds.ArgumentError, match=words):
            inbounds.MSDeformAttn(8, 2, 2, 2)(**arguments | wrong)

    def test_wrong_reference_points_are_named(self):
        layer, tokens = inbounds.MSDeformAttn(8, 2, 2, 2), torch.randn(2, 30, 8)
        with pytest.raises(inbounds.ArgumentError, match="`reference_points` has shape"):
            layer(tokens, torch.rand(2, 30, 2, 3), tokens, self.SHAPES, None)
