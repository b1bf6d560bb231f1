import copy
import io
import json
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import inbounds
from inbounds.diagnose import isolate, stray_tensors
from tests.support import CPU, DEVICES, SCRIPTS, TARGETS, assert_close, assert_same_bits, golden

ASH = golden("ash")


def golden_grid(device="cpu"):
    grid = getattr(inbounds, ASH["class"])(**json.loads(ASH["arguments"]), device=device)
    grid.load_state_dict(golden("ash", "state/"), strict=True)
    return grid


def of_positions(grid):
    """Make each cell's features its own position, so that a linear query returns its point."""
    blocks, cells, rows, indices = grid.items()
    grid.embeddings.data[rows, indices] = (
        grid.cell_to_world(blocks, cells).view(len(rows), -1, 3).float()
    )
    return grid


def test_nearest_matches_the_real_library(target):
    out, mask = golden_grid(target.device)(
        ASH["points"].to(target.device), "nearest", backend=target.backend
    )
    assert mask.cpu().equal(ASH["nearest/mask"])
    assert out.cpu().equal(ASH["nearest/output"] * ASH["nearest/mask"].unsqueeze(1))


@pytest.mark.parametrize("interpolation", ["linear", "smooth_step"])
def test_values_and_gradients_match_the_real_library(target, interpolation):
    grid, want = golden_grid(target.device), golden("ash", f"{interpolation}/")
    points = ASH["points"].to(target.device, copy=True).requires_grad_()
    out, mask = grid(points, interpolation, backend=target.backend)
    grad = ASH["grad_output"].to(target.device)
    first = torch.autograd.grad(out, [grid.embeddings, points], grad, create_graph=True)
    second = torch.autograd.grad(first[1].square().sum(), grid.embeddings)
    names = ("output", "grad_embeddings", "grad_points", "grad2_embeddings")
    assert_close([t.detach() for t in (out, *first, *second)], [want[name] for name in names])
    # Where a neighbouring block is missing, upstream gives zeros and a true mask.
    assert mask.cpu().equal(want["mask"] & want["output"].any(1))


def test_the_same_points_allocate_the_real_librarys_blocks_in_one_order():
    def allocate(points):
        grid = inbounds.UnBoundedSparseDenseGrid(**json.loads(ASH["arguments"]))
        grid.spatial_init_(points, dilation=1)
        return grid.engine.items()

    points = ASH["init_points"]
    keys, rows = allocate(points)
    assert sorted(keys.tolist()) == sorted(golden_grid().engine.keys().tolist())
    assert_same_bits(allocate(points[torch.randperm(len(points))].repeat(2, 1)), [keys, rows])


def test_a_checkpoint_is_saved_as_it_was_loaded():
    saved, original = golden_grid().state_dict(), golden("ash", "state/")
    assert list(saved) == list(original)
    assert_same_bits(saved.values(), original.values())


@st.composite
def near_faces(draw, dim):
    """A float32 at or just beside a block's face, or the cell before it."""
    face = draw(st.sampled_from([-dim, 0, 0, dim])) - draw(st.sampled_from([0, 0, 1]))
    value, steps = torch.tensor(float(face)), draw(st.integers(-3, 3))
    for _ in range(abs(steps)):
        value = value.nextafter(torch.tensor(math.copysign(math.inf, steps)))
    nudge = draw(st.sampled_from([0, 0, -1e-30, -1e-9, -(2**-22), 2**-22, -1e-6, 0.37]))
    return float(value + nudge)


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS, ids=str)
@pytest.mark.parametrize("dim", [3, 7, 8, 16])
def test_floats_next_to_block_faces_stay_in_range_and_do_not_jump(target, dim):
    grid = inbounds.SparseDenseGrid(3, 125, 3, dim, target.device)
    grid.spatial_init_(torch.zeros(1, 3, device=target.device), dilation=2, bidirectional=True)
    of_positions(grid)

    @settings(max_examples=30 if target == CPU else 8)
    @given(st.lists(st.tuples(*[near_faces(dim)] * 3), min_size=20, max_size=20))
    def check(points):
        points = torch.tensor(points, device=target.device)
        rows, cells, offsets, found = grid.query(points)
        assert found.all() and rows.max() < 125 and cells.min() >= 0 and cells.max() < dim**3
        assert offsets.min() >= 0 and offsets.max() <= 1
        t = points - points.floor()
        expected = {"nearest": 0, "linear": t, "smooth_step": t * t * (3 - 2 * t)}
        for interpolation, within in expected.items():
            out, mask = grid(points, interpolation, backend=target.backend)
            assert mask.all()
            torch.testing.assert_close(out, points.floor() + within, rtol=0, atol=2e-5)

    check()


def test_points_that_cannot_be_answered_get_zeros_and_a_false_mask(target):
    grid = inbounds.SparseDenseGrid(3, 4, 2, 4, target.device)
    grid.spatial_init_(torch.zeros(1, 3, device=target.device), dilation=0)
    torch.nn.init.ones_(grid.embeddings)
    # 2^23 cells is 2^21 blocks, which would wrap around to block 0 in a 21-bit code.
    unanswered = [math.nan, math.inf, -math.inf, 1e30, 2.0**23, -(2.0**23), 2.0**34, -0.5, 3.5]
    points = torch.tensor([[x, 1.0, 1.0] for x in (1.5, *unanswered)], device=target.device)
    out, mask = grid(points.requires_grad_(), "linear", backend=target.backend)
    assert mask.tolist() == [True] + [False] * len(unanswered)
    out.backward(torch.where(mask.unsqueeze(1), torch.ones_like(out), math.nan))
    assert out[0].tolist() == [1, 1] and not out[1:].any()
    assert not points.grad.any() and grid.embeddings.grad.sum() == 2
    assert grid.query(points)[3].tolist() == [True] + [False] * (len(unanswered) - 1) + [True]


def test_an_empty_grid_answers_nothing(target):
    grid = inbounds.SparseDenseGrid(3, 1, 2, 1, target.device)
    out, mask = grid(torch.zeros(2, 3, device=target.device), backend=target.backend)
    assert not out.any() and not mask.any()
    with pytest.raises(RuntimeError, match="no blocks yet"):
        grid.get_bbox()


@pytest.mark.parametrize(("features", "dim"), [(1, 1), (17, 2), (70, 5)])
def test_any_feature_width_and_block_size(target, features, dim):
    grid = inbounds.SparseDenseGrid(3, 8, features, dim, target.device)
    grid.spatial_init_(torch.zeros(1, 3, device=target.device))
    torch.nn.init.normal_(grid.embeddings)
    points = (torch.rand(9, 3, device=target.device) * (2 * dim - 1)).requires_grad_()

    def results(grid, backend):
        out, mask = grid(points, backend=backend)
        assert mask.all()
        return [out.detach(), *torch.autograd.grad(out.square().sum(), [grid.embeddings, points])]

    assert_close(results(grid, target.backend), results(copy.deepcopy(grid).double(), "reference"))


def test_growing_updates_the_neighbours_and_keeps_the_rows(target):
    grid = inbounds.UnBoundedSparseDenseGrid(3, 4, 3, 4, 0.5, target.device)
    point = torch.tensor([[1.75, 0.5, 0.5]], device=target.device)
    grid.spatial_init_(point, dilation=0)
    assert not grid(point, backend=target.backend)[1].any()
    blocks, _, rows, _ = grid.spatial_init_(
        torch.cat([point + point.new_tensor([1, 0, 0]), -point]), 0
    )
    assert blocks[:, 0].tolist() == [[-1, -1, -1], [1, 0, 0]] and rows[:, 0].tolist() == [1, 2]
    out, mask = of_positions(grid)(point, "linear", backend=target.backend)
    assert mask.all() and out.equal(point)
    assert [corner.tolist() for corner in grid.get_bbox()] == [[-2, -2, -2], [4, 2, 2]]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("point", "message"),
    [
        (40.0, r"need 16 blocks \(8 of them new\), but `num_embeddings` is 10"),
        (math.nan, "1 rows with NaN or infinity"),
        (1e12, "blocks from the origin"),
    ],
)
def test_a_refused_insertion_changes_nothing(device, point, message):
    grid = inbounds.SparseDenseGrid(3, 10, 1, 4, device)
    grid.spatial_init_(torch.zeros(1, 3, device=device))
    before = [buffer.clone() for buffer in grid.buffers()]
    with pytest.raises(inbounds.ArgumentError, match=message):
        grid.spatial_init_(torch.full((1, 3), point, device=device))
    assert_same_bits(list(grid.buffers()), before)


@pytest.mark.parametrize(
    ("entry", "damage"),
    [
        ("engine._indices", lambda t: t + 1000),
        ("engine._keys", torch.zeros_like),
        ("engine._size", lambda t: t + 1000),
        ("engine._size", lambda t: -t),
        ("engine._heap", lambda t: t[:-1]),
    ],
)
def test_a_damaged_checkpoint_is_refused_and_changes_nothing(entry, damage):
    grid, state = golden_grid(), golden("ash", "state/")
    state |= {entry: damage(state[entry]), "embeddings": state["embeddings"] + 1}
    with pytest.raises(inbounds.ArgumentError, match=r"engine\."):
        grid.load_state_dict(state)
    assert_same_bits(grid.state_dict().values(), golden_grid().state_dict().values())


def bounded(**options):
    box = {"bbox_min": torch.tensor([0.1, 0.2, 0.3]), "bbox_max": torch.tensor([0.8, 2.0, 2.0])}
    return inbounds.BoundedSparseDenseGrid(3, 8, 3, 4, 2, **box | options)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("build", [golden_grid, bounded])
def test_moving_copying_and_saving_keep_everything(device, build):
    grid = build()
    if build is bounded:
        grid.dense_init_()
        of_positions(grid)
    points = grid.uniform_sample(50)
    want, mask = grid(points)
    assert mask.any() and not stray_tensors(grid)
    file = io.BytesIO()
    torch.save(grid, file)
    restored = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for other in (copy.deepcopy(grid), restored, grid):
        out, found = other.to(device)(points.to(device))
        assert other.device.type == device and found.cpu().equal(mask)
        assert_close([out.detach()], [want.detach()])


def test_a_bounded_grid():
    grid = bounded()
    assert grid.cell_size == pytest.approx(0.1)
    grid.spatial_init_(torch.tensor([[0.7, 0.3, 0.4], [-5.0, 0, 0], [1e20, 0, 0]]))
    assert grid.engine.keys().tolist() == [[1, 0, 0], [1, 1, 0], [1, 0, 1], [1, 1, 1]]
    grid.dense_init_()
    point = torch.tensor([[0.33, 0.44, 0.55]])
    torch.testing.assert_close(of_positions(grid)(point, "linear")[0], point)
    assert grid.query(grid.transform_world_to_cell(grid.uniform_sample(100)))[3].all()
    assert_same_bits(grid.half().get_bbox(), bounded().get_bbox())
    with pytest.raises(inbounds.ArgumentError, match="the first below the second"):
        bounded(bbox_max=torch.zeros(3))


@pytest.mark.gpu
@pytest.mark.parametrize("side", ["after", "before"])
def test_2000_steps_of_a_million_points_run_clean_under_guard_pages(side):
    outcome = isolate(
        SCRIPTS / "sparse_soak.py", 2000 if side == "after" else 20, guard=side, timeout=900
    )
    assert outcome.kind == "clean" and "every answer was right" in outcome.log, outcome.log


@pytest.mark.parametrize("way", ["to_empty", "assign", "in place", "functional_call", "inference"])
def test_every_way_of_giving_a_grid_its_state(way):
    trained = bounded()
    trained.dense_init_()
    state, points = of_positions(trained).state_dict(), trained.uniform_sample(50)
    grid = bounded(device="meta" if way in ("to_empty", "assign") else "cpu")
    addresses = [buffer.data_ptr() for buffer in grid.buffers()]
    if way == "to_empty":
        grid.to_empty(device="cpu").load_state_dict(state)
    elif way == "assign":
        grid.load_state_dict(state, assign=True)
    elif way == "inference":
        with torch.inference_mode():
            grid.dense_init_()
        grid.load_state_dict(state)
    elif way == "in place":
        assert not grid(points)[1].any()
        for name, tensor in grid.state_dict().items():
            tensor.copy_(state[name])
    results = torch.func.functional_call(grid, state if way == "functional_call" else {}, points)
    assert_same_bits(results, trained(points))
    for address, buffer in zip(addresses, grid.buffers(), strict=True):
        assert address in (0, buffer.data_ptr())  # a captured CUDA graph still reads there
    assert bool(grid(points)[1].any()) == (way != "functional_call")


def test_a_checkpoint_of_another_width_changes_nothing():
    grid = inbounds.UnBoundedSparseDenseGrid(3, 40, 2, 4)
    with pytest.raises(inbounds.ArgumentError, match=r"`embeddings` has shape \(40, 64, 3\)"):
        grid.load_state_dict(golden("ash", "state/"))
    assert grid.engine.size() == 0


def test_the_registered_op_refuses_rows_in_which_minus_one_would_be_a_row():
    table, points, rows = torch.zeros(512, 4), torch.zeros(1, 3), torch.zeros(1, 8).byte()
    with pytest.raises(inbounds.ArgumentError, match=r"`rows` is torch\.uint8"):
        torch.ops.inbounds.sparse_grid(
            table.to("meta"), points.to("meta"), rows.to("meta"), False, 8
        )


def test_a_copy_whose_first_call_is_inside_a_transform():
    grid, x = inbounds.SparseDenseGrid(3, 8, 2, 4), torch.rand(5, 3) * 4
    grid.spatial_init_(x)
    torch.nn.init.normal_(grid.embeddings)
    results = [
        torch.func.grad(lambda x, g=g: g(x)[0].sum())(x) for g in (copy.deepcopy(grid), grid)
    ]
    assert results[0].any() and results[0].equal(results[1])
