"""The scatter's methods on their own, against a float64 sum."""

import itertools
import math
from functools import partial

import pytest
import torch
import triton.language as tl

import inbounds
from inbounds.runtime.dtypes import accumulation_dtype
from inbounds.scatter import sorting
from inbounds.scatter.samples import StoredSamples
from inbounds.scatter.sorted_index import sort_by_cell
from tests.support import (
    METHODS,
    TRITON_TARGETS,
    assert_close,
    assert_same_bits,
    evaluate,
    scatter_method,
    seeded,
)

pytestmark = pytest.mark.parametrize("target", TRITON_TARGETS, ids=str)


def scatter(target, method, size, positions, source, mode="bilinear"):
    """Spread (batch, channels, samples) values at pixel positions, through grid_sample's backward.

    Each size must be 2^k + 1, so that normalising the positions is exact.
    """
    grid = positions * 2 / (torch.tensor(size[::-1]) - 1) - 1
    grid = grid.view(len(grid), *[1] * (len(size) - 1), -1, len(size)).to(
        target.device, source.dtype
    )
    image = source.new_zeros((*source.shape[:2], *size), device=target.device, requires_grad=True)
    if method == "float64":
        out = torch.nn.functional.grid_sample(image, grid, mode, align_corners=True)
    else:
        out = inbounds.grid_sample(image, grid, mode, align_corners=True, backend=target.backend)
    with scatter_method(method if method in METHODS else None):
        return torch.autograd.grad(out, image, source.to(target.device).view(out.shape))[0].cpu()


def crowd(counts, axes):
    """Two images with this many samples in each of a few neighbouring cells, shuffled."""
    cells = list(itertools.product((1, 2), repeat=axes))
    corners = torch.tensor([cells[i] for i, n in enumerate(counts) for _ in range(n)])
    positions = corners + torch.randint(0, 64, (2, len(corners), axes)) / 64
    return positions[:, torch.randperm(len(corners))]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("size", "mode"), [((5, 5), "bilinear"), ((5, 5), "nearest"), ((3, 5, 3), "bilinear")]
)
def test_cells_that_are_just_crowded_and_just_not(target, method, size, mode):
    positions = crowd((127, 128, 257) if method == "sorting" else (5, 33), len(size))
    source = seeded(2, 2, positions.shape[1])
    got = scatter(target, method, size, positions, source.float(), mode)
    assert_close([got], [scatter(target, "float64", size, positions, source, mode)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_crowded_cell_is_summed_exactly_in_any_order_and_at_any_magnitude(target, dtype):
    limits = torch.finfo(dtype)
    scales = torch.tensor([limits.tiny * 1e3, 1, limits.max / 1e3], dtype=torch.float64).view(3, 1)
    positions, source = crowd((150, 130), 2)[:1], (seeded(1, 3, 280) * scales).to(dtype)
    order = torch.randperm(280)
    got = scatter(target, "sorting", (5, 5), positions, source)
    shuffled = scatter(target, "sorting", (5, 5), positions[:, order], source[..., order])
    assert_same_bits([got], [shuffled])
    want = scatter(target, "float64", (5, 5), positions, source.double())
    assert_close([got.flatten(2) / scales], [want.flatten(2) / scales], dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_infinities_and_nans_in_a_crowded_cell_stay_in_their_channel(target, dtype):
    source = torch.ones(1, 4, 140, dtype=dtype)
    source[0, :3, 5], source[0, 2, 99] = torch.tensor([math.inf, math.nan, math.inf]), -math.inf
    got = scatter(target, "sorting", (3, 3), torch.full((1, 140, 2), 0.5), source)
    want = torch.tensor([math.inf, math.nan, math.nan, 35], dtype=dtype)
    torch.testing.assert_close(got[0, :, 1, 1], want, equal_nan=True)


def test_the_sort_is_stable_whatever_order_the_tickets_went_out_in(target):
    like = torch.empty(0, device=target.device)
    samples = StoredSamples.empty(like, (2, 1, 900), (20,), weighted=True)
    keys = samples.keys.copy_(torch.randint(-1, 25, (2, 1, 900)).clamp(max=19)).view(2, 900).cpu()
    order, ranges, _ = (tensor.tolist() for tensor in sort_by_cell(samples))
    for (plane, key), (begin, end) in zip(
        itertools.product((0, 1), range(20)), ranges, strict=True
    ):
        want = (900 * plane + (keys[plane] == key).nonzero().flatten()).tolist()
        assert (sorted(order[begin:end]) if len(want) >= 128 else order[begin:end]) == want


def test_a_crowded_cell_is_summed_alike_wherever_it_lands_in_the_sorted_list(target):
    positions, source = crowd((3, 200), 2), seeded(2, 2, 203).float()
    both = scatter(target, "sorting", (5, 5), positions, source)
    alone = scatter(target, "sorting", (5, 5), positions[1:], source[1:])
    assert_same_bits([both[1:]], [alone])


def test_sorting_splits_a_batch_that_is_too_long_and_refuses_such_an_image(target, monkeypatch):
    positions, source = crowd((9, 4), 2), seeded(2, 2, 13).float()
    whole = scatter(target, "sorting", (5, 5), positions, source)
    monkeypatch.setattr("inbounds.scatter.sorting.LONGEST_SORT", 20)
    assert_same_bits([scatter(target, "sorting", (5, 5), positions, source)], [whole])
    monkeypatch.setattr("inbounds.scatter.sorting.LONGEST_SORT", 12)
    with pytest.raises(inbounds.ArgumentError, match=r"13 samples.*at most 12"):
        scatter(target, "sorting", (5, 5), positions, source)


@pytest.mark.parametrize("batch", [1, 2])
def test_sorting_gives_the_same_bits_half_the_channels_at_a_time(target, batch, monkeypatch):
    positions, source = torch.rand(batch, 140, 2) * 2, seeded(batch, 8, 140).float()
    positions[:, :130] = 0.5
    whole = scatter(target, "sorting", (3, 3), positions, source)

    widths, gather = [], sorting._gather
    monkeypatch.setattr(sorting, "LARGE_COPY", 0)
    monkeypatch.setattr(
        sorting,
        "_gather",
        lambda out, *rest: widths.append(int(out.shape[2])) or gather(out, *rest),
    )
    assert_same_bits([scatter(target, "sorting", (3, 3), positions, source)], [whole])
    assert widths == [4, 4]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64], ids=str)
def test_a_thinly_sampled_volume_gets_a_table_in_which_pixels_collide(target, dtype, monkeypatch):
    monkeypatch.setattr("inbounds.scatter.methods.FEW_SAMPLES", 0)
    for method in ("fixed_point", "rounds"):
        monkeypatch.delattr(f"inbounds.scatter.{method}.write_sums")
    positions, source = torch.randint(-8, 17 * 8, (2, 30, 3)) / 8, seeded(2, 2, 30).half()
    got = scatter(target, None, (17, 17, 17), positions, source.to(dtype))
    assert_close([got], [scatter(target, "float64", (17, 17, 17), positions, source.double())])


def smooth_rows():
    """Neighbouring samples in neighbouring cells, across block and row ends, then one full cell."""
    x = torch.arange(300) % 35 - 1.25
    smooth = torch.stack([x, torch.arange(300) // 35 * 0.5], -1)
    return torch.cat([smooth, torch.full((300, 2), 2.25)]).unsqueeze(0)


@pytest.mark.parametrize("scale", [1e-36, 1.0, 1e35])
def test_fixed_point_at_any_magnitude(target, scale):
    source = seeded(1, 2, 600) * torch.tensor([scale, 1.0], dtype=torch.float64).view(2, 1)
    got = scatter(target, "fixed_point", (5, 33), smooth_rows(), source.float())
    want = scatter(target, "float64", (5, 33), smooth_rows(), source)
    assert_close(got.unbind(1), want.unbind(1))


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_fixed_point_ignores_the_order_of_samples(target, mode):
    source, order = seeded(1, 2, 600).float(), torch.randperm(600)
    results = [
        scatter(target, "fixed_point", (5, 33), smooth_rows()[:, index], source[..., index], mode)
        for index in (order, order.sort().values)
    ]
    assert_same_bits(results[:1], results[1:])


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "nearest"])
def test_fixed_point_in_a_smooth_warp_that_leaves_the_image(target, mode, padding):
    """Five channels make two parts, and their sizes differ so that a mixed-up unit would show."""
    grid = (smooth_rows()[:, 200:400] - torch.tensor([18.125, 2.125])) / torch.tensor([16, 0.5])
    grad = seeded(1, 5, 1, 200) * 1e6 ** torch.arange(-2, 3).view(5, 1, 1)
    options = {"mode": mode, "padding_mode": padding, "align_corners": True}
    inputs = [torch.zeros(1, 5, 3, 33, device=target.device), grid[None].to(target.device)]
    with scatter_method("fixed_point"):
        got = evaluate(partial(inbounds.grid_sample, **options, backend="triton"), inputs, grad)
    exact = [tensor.double() for tensor in inputs]
    want = evaluate(partial(torch.nn.functional.grid_sample, **options), exact, grad)
    assert_close(got[1].unbind(1), want[1].unbind(1))


@pytest.mark.parametrize("ratio", [1e12, 1e30])
@pytest.mark.parametrize(
    ("size", "mode"),
    [
        ((3, 129), "bilinear"),
        ((129, 3), "bicubic"),
        ((129, 2, 2), "bilinear"),
        ((3, 129), "nearest"),
    ],
)
def test_small_gradients_survive_large_ones_that_land_far_away(target, size, mode, ratio):
    along = size[::-1].index(129)
    positions = torch.randint(64, (1, 400, len(size))) / 64
    positions[..., along] = torch.arange(400) * 20 / 64
    source = (seeded(1, 2, 400).abs() + 1).float()
    source[..., positions[0, :, along] < 33] *= ratio
    got = scatter(target, "fixed_point", size, positions, source, mode)
    want = scatter(target, "float64", size, positions, source.double(), mode)
    assert got.isfinite().all()
    got, want = (tensor.movedim(2 + size.index(129), 0) for tensor in (got, want))
    for part in (slice(0, 33), slice(33 + 35, None)):
        assert (got[part] - want[part]).norm() < 1e-6 * want[part].norm()


def test_a_large_gradient_overflows_no_patch_that_it_reaches(target):
    positions = torch.tensor([[[15.5, 15.5], [16.25, 16.25], [0.0, 32.0]]]).repeat(1, 50, 1)
    source = torch.tensor([[[1e30, -1e20, 1e-20]]]).repeat(1, 1, 50)
    for mode in ("bilinear", "bicubic"):
        got = scatter(target, "fixed_point", (33, 33), positions, source, mode)
        want = scatter(target, "float64", (33, 33), positions, source.double(), mode)
        assert_close([got], [want])


def test_fixed_point_keeps_its_stated_error_bound_beside_an_outlier(target):
    positions = torch.tensor([[[0.0, 0.0]] + [[3.0, 3.0]] * 2047])
    source = seeded(1, 1, 2048).abs().float()
    source[0, 0, 0] = 1e9
    got = scatter(target, None, (5, 5), positions, source)[0, 0, 3, 3]
    want, unit = source[0, 0, 1:].double().sum(), 2048 * 1e9 * 2**-58
    assert abs(got - want) <= 2047 * unit + want * 2**-24


@pytest.mark.parametrize("method", METHODS)
def test_infinities_and_nans_add_as_floats_do(target, method):
    pairs = [(math.inf, 1), (-math.inf, 1), (math.inf, -math.inf), (math.nan, 1), (2, -3)]
    positions = torch.tensor([[[3 * i + 0.5, 0.5] for i in range(5) for _ in range(2)]])
    got = scatter(target, method, (3, 17), positions, torch.tensor(pairs).view(1, 1, 10))
    want = torch.tensor([math.inf, -math.inf, math.nan, math.nan, -0.25])
    torch.testing.assert_close(got[0, 0, 1, 1::3][:5], want, equal_nan=True)
    assert not got[0, 0, 2].any()


def check_lattice(target, method, dim, features, points, interpolation="linear", half=False):
    """On 2 x 2 x 2 blocks, with a spare one that no point touches."""
    grid = inbounds.SparseDenseGrid(3, 9, features, dim, target.device)
    grid.spatial_init_(torch.zeros(1, 3, device=target.device))

    def results(backend, dtype):
        def query(embeddings, x):
            arguments = (x, interpolation), {"backend": backend}
            return torch.func.functional_call(grid, {"embeddings": embeddings}, *arguments)[0]

        table = seeded(9, dim**3, features).half().to(target.device, dtype)
        return evaluate(query, [table, points.to(target.device, accumulation_dtype(dtype))])

    with scatter_method(method):
        got = results("triton", torch.float16 if half else torch.float32)
    assert_close(got, results("reference", torch.float64))


@pytest.mark.parametrize("method", METHODS[1:3], ids=["sorting", "tiles"])
@pytest.mark.parametrize("interpolation", ["linear", "nearest"])
def test_a_lattice_with_crowded_cells_and_dead_points(target, method, interpolation):
    points = torch.cat([crowd((257, 128, 5), 3)[0], torch.full((140, 3), -5.0)])
    check_lattice(target, method, 2, 3, points, interpolation)


@pytest.mark.parametrize(
    ("dim", "features", "largest"), [(1, 1, 1), (4, 9, 64), (4, 2, 32), (3, 5, 1)], ids=str
)
def test_cells_that_cross_into_other_tiles_in_every_direction(
    target, dim, features, largest, monkeypatch
):
    monkeypatch.setattr("inbounds.ops.sparse_grid.kernels.LARGEST_TILE", largest)
    cells = torch.cartesian_prod(*[torch.arange(max(dim - 3, 0), min(dim + 1, 2 * dim - 1))] * 3)
    check_lattice(target, "sorting", dim, features, cells + torch.randint(64, cells.shape) / 64)


def test_a_cell_of_many_segments_is_merged_in_a_tree(target, monkeypatch):
    if target.device == "cpu":  # a small tree, which the interpreter can get through
        monkeypatch.setattr("inbounds.scatter.segments.BRANCHES", tl.constexpr(2))
        monkeypatch.setattr("inbounds.scatter.tiles.STRIDE", tl.constexpr(8))
    counts = (16 * 19 + 3, 40) if target.device == "cpu" else (16 * 9000 + 3, 4200, 40)
    check_lattice(target, "sorting", 4, 2, crowd(counts, 3)[0])


def test_tiles_round_a_half_tables_gradient_once(target):
    check_lattice(target, "sorting", 4, 5, torch.randint(7 * 64, (40, 3)) / 64, half=True)


@pytest.mark.parametrize("size", [(2, 2), (3, 5), (17, 33)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_rounds_write_each_image_whatever_its_alignment(target, size, dtype, monkeypatch):
    positions, source = torch.zeros(5, 1, 2), seeded(5, 1, 1).half().double()
    want = scatter(target, "float64", size, positions, source)
    for limits in ((0, 0), (0, 2**16), (2**16, 2**16)):
        monkeypatch.setattr("inbounds.scatter.rounds.LARGE_IMAGE", limits[0])
        monkeypatch.setattr("inbounds.scatter.rounds.HUGE_IMAGE", limits[1])
        assert_close([scatter(target, "rounds", size, positions, source.to(dtype))], [want])


def test_rounds_with_several_warps_that_share_cells(target, monkeypatch):
    monkeypatch.setattr("inbounds.scatter.rounds.LARGE_IMAGE", 0)
    positions, source = crowd((40, 9, 50, 51), 2), seeded(2, 2, 150)
    got = [scatter(target, "rounds", (5, 5), positions, source.float()) for _ in range(2)]
    assert_close(got[:1], [scatter(target, "float64", (5, 5), positions, source)])
    assert_same_bits(got[:1], got[1:])


def test_fixed_point_gives_the_same_bits_in_chunks_of_any_size(target, monkeypatch):
    positions = torch.randint(-64, 5 * 64, (5, 40, 2)) / 64
    source = (seeded(5, 2, 40) * 1e3 ** torch.arange(5).view(5, 1, 1)).float()
    whole = scatter(target, "fixed_point", (5, 5), positions, source)
    for images in (0, 2):
        monkeypatch.setattr("inbounds.scatter.fixed_point.CACHE", images * 8 * 2 * 5 * 5)
        assert_same_bits([scatter(target, "fixed_point", (5, 5), positions, source)], [whole])


@pytest.mark.parametrize("method", METHODS)
def test_samples_outside_the_image_do_not_disturb_the_rest(target, method):
    positions = torch.tensor([[[9.0, 1.0], [1.5, 1.5], [-7.0, 0.0]]])
    got = scatter(target, method, (3, 3), positions, torch.tensor([[[3e38, 1e-3, math.nan]]]))
    assert got[0, 0, 1:, 1:].equal(torch.full((2, 2), 1e-3) / 4)
