"""What users do to a module must leave a grid's answers right, or be refused."""

import copy
from unittest import mock

import pytest
import torch
from torch.optim.swa_utils import AveragedModel, get_ema_avg_fn, get_ema_multi_avg_fn

import inbounds
from tests.ops.grid.scenes import scattered
from tests.support import DEVICES, assert_same_bits


def unbounded(device="cpu"):
    return inbounds.UnBoundedSparseDenseGrid(3, 4000, 2, 2, 0.02, device)


def bounded(device="cpu"):
    box = torch.tensor([-1.1, -1.2, -1.3]), torch.tensor([1.3, 1.2, 1.1])
    return inbounds.BoundedSparseDenseGrid(3, 4000, 2, 2, 64, *box, device)


def trained(build, device="cpu"):
    grid, points = build(device), torch.rand(300, 3, device=device) * 2 - 1
    grid.spatial_init_(points)
    torch.nn.init.normal_(grid.embeddings)
    return grid, points


@pytest.fixture(params=[unbounded, bounded])
def build(request):
    return request.param


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("decay", [0.5, 0.9, 0.99, 0.999, 0.9999])
@pytest.mark.parametrize("way", ["avg_fn", "multi_avg_fn"])
def test_a_moving_average_of_the_buffers_is_right_or_refused(build, device, decay, way):
    grid, points = trained(build, device)
    rule = {"avg_fn": get_ema_avg_fn, "multi_avg_fn": get_ema_multi_avg_fn}[way](decay)
    average = AveragedModel(grid, use_buffers=True, **{way: rule})
    for _ in range(4):
        average.update_parameters(grid)

    theirs = average.module.engine.state_dict()
    damaged = any(not own.equal(theirs[name]) for name, own in grid.engine.state_dict().items())
    if damaged:
        with pytest.raises(inbounds.ArgumentError, match="use_buffers=False"):
            average(points)
        average.module.engine.load_state_dict(grid.engine.state_dict())
    assert damaged or decay != 0.9
    torch.testing.assert_close(average(points), grid(points), rtol=0, atol=2e-3)


def test_an_average_that_leaves_another_valid_map_is_refused():
    grid = inbounds.SparseDenseGrid(3, 1, 1, 2)
    grid.engine.insert_keys(torch.tensor([[10, 0, 0]]))
    average = AveragedModel(grid, use_buffers=True, avg_fn=get_ema_avg_fn(0.5))
    average.update_parameters(grid)
    grid.engine.clear()
    grid.engine.insert_keys(torch.tensor([[20, 0, 0]]))
    average.update_parameters(grid)
    with pytest.raises(inbounds.ArgumentError, match="not averaged"):
        average(torch.zeros(1, 3))


def test_an_average_without_the_buffers_follows_a_growing_grid(build):
    grid, points = trained(build)
    average = AveragedModel(grid, multi_avg_fn=get_ema_multi_avg_fn(0.9))
    average.update_parameters(grid)
    grid.spatial_init_(-points[:50])
    average.update_parameters(grid)
    torch.testing.assert_close(average(-points), grid(-points))


@pytest.mark.parametrize("compiled", [False, True])
def test_an_average_of_the_state_dict_is_refused(compiled):
    grid, points = trained(unbounded)
    call = torch.compile(grid, backend="aot_eager", fullgraph=True) if compiled else grid
    assert call(points)[1].all()
    for tensor in grid.state_dict().values():
        tensor.copy_(0.9 * tensor + (1 - 0.9) * tensor)
    with pytest.raises(inbounds.ArgumentError, match="not averaged"):
        call(points)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64])
def test_type_casts_only_the_embeddings(build, dtype):
    grid, points = trained(build)
    assert_same_bits(copy.deepcopy(grid).type(dtype)(points), grid.to(dtype)(points))
    assert grid(points)[1].all()


def test_a_box_that_was_cast_behind_the_modules_back_stays_where_it_was():
    grid, points = trained(bounded)
    want = grid(points)
    for buffer in filter(torch.is_floating_point, grid.buffers()):
        buffer.data = buffer.data.bfloat16()
    assert_same_bits(grid(points), want)


@pytest.mark.parametrize("way", ["data", "in place", "compiled first", "compiled after"])
def test_state_copied_tensor_by_tensor(build, target, way):
    source, points = trained(build, target.device)
    grid = build(target.device)
    points, call = points[:20], grid
    if way.startswith("compiled"):
        call = torch.compile(grid, backend="aot_eager", fullgraph=True)
    if way != "compiled after":
        assert not call(points, backend=target.backend)[1].any()
    for name, tensor in grid.state_dict().items():
        (tensor if way == "in place" else tensor.data).copy_(source.state_dict()[name])
    assert_same_bits(call(points, backend=target.backend), source(points, backend=target.backend))


def test_a_grid_that_was_never_given_its_state_says_so():
    grid = unbounded("meta").to_empty(device="cpu")
    for buffer in grid.buffers():
        buffer.zero_()
    with pytest.raises(inbounds.ArgumentError, match="left unset"):
        grid(torch.zeros(1, 3))


def test_state_copied_into_memory_that_was_left_unset(build):
    source, points = trained(build)
    with mock.patch.object(torch, "empty_like", torch.zeros_like):
        grid = build("meta").to_empty(device="cpu")
    for name, tensor in grid.state_dict().items():
        tensor.copy_(source.state_dict()[name])
    assert_same_bits(grid(points), source(points))


def test_a_grid_without_memory_is_called_with_anothers_state(build):
    source, points = trained(build)
    results = torch.func.functional_call(build("meta"), source.state_dict(), points)
    assert_same_bits(results, source(points))


@pytest.mark.parametrize("assign", [False, True])
def test_a_checkpoint_cast_to_floats_loads_only_if_nothing_was_rounded(assign):
    source, grid = (inbounds.SparseDenseGrid(3, 4, 1, 2) for _ in range(2))
    source.engine.insert_keys(torch.tensor([[601, 0, 0]]))
    state = source.state_dict()
    with pytest.raises(inbounds.ArgumentError, match=r"cast to torch\.bfloat16"):
        grid.load_state_dict({name: state[name].bfloat16() for name in state}, assign=assign)
    assert grid.engine.size() == 0
    grid.load_state_dict({name: state[name].float() for name in state}, assign=assign)
    assert_same_bits(grid.state_dict().values(), state.values())


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32])
def test_keys_of_any_integer_dtype(dtype):
    engine, keys = unbounded().engine, torch.ones(1, 3, dtype=dtype)
    engine.insert_keys(keys)
    assert engine.find(keys)[1].all()
    engine.erase(keys)
    assert engine.size() == 0


def test_too_many_blocks_are_refused_before_they_are_listed():
    with pytest.raises(inbounds.ArgumentError, match=f"need {2**60} blocks"):
        inbounds.BoundedSparseDenseGrid(3, 1000, 1, 2, 2**20).dense_init_()
    grid = inbounds.SparseDenseGrid(3, 1000, 1, 2)
    for points, dilation in ((torch.randn(20_000, 3), 10), (torch.zeros(1, 3), 10**6)):
        with pytest.raises(inbounds.ArgumentError, match=r"at least 1\d\d\d blocks"):
            grid.spatial_init_(points, dilation, bidirectional=True)
    assert grid.engine.size() == 0


@pytest.mark.parametrize("dilation", [0, 1, 2, 3, 5])
@pytest.mark.parametrize("bidirectional", [False, True])
def test_dilation_adds_the_whole_cube_inside_the_box(dilation, bidirectional):
    grid = inbounds.BoundedSparseDenseGrid(3, 12**3, 1, 2, 12)
    centres = torch.tensor([[0, 5, 11], [6, 6, 6], [11, 0, 3]])
    points = grid.transform_cell_to_world(centres * 2 + 0.5)
    blocks = grid.spatial_init_(points, dilation, bidirectional)[0][:, 0]
    steps = torch.arange(-dilation * bidirectional, dilation + 1)
    want = grid.grids_in_bound((centres[:, None] + torch.cartesian_prod(*[steps] * 3)).view(-1, 3))
    assert (
        blocks.unique(dim=0).equal(want.unique(dim=0).int()) and len(blocks) == grid.engine.size()
    )


@pytest.mark.parametrize("device", DEVICES)
def test_inserting_and_erasing_agree_with_a_dictionary(device):
    grid, rows = inbounds.SparseDenseGrid(3, 64, 1, 1, device), {}
    for turn in range(40):
        keys = torch.randint(-2, 2, (turn % 7 * 6, 3), device=device)
        named = set(map(tuple, keys.tolist()))
        (grid.engine.erase if turn % 2 else grid.engine.insert_keys)(keys)
        blocks, indices = grid.engine.items()
        now = dict(zip(map(tuple, blocks.tolist()), indices.tolist(), strict=True))
        assert now.keys() == (rows.keys() - named if turn % 2 else rows.keys() | named)
        assert all(rows.get(block, row) == row for block, row in now.items())

        grid, before, rows = inbounds.SparseDenseGrid(3, 64, 1, 1, device), grid, now
        grid.load_state_dict(before.state_dict())  # refuses a row that is lost or given twice


def test_an_erased_block_answers_nothing(target):
    grid = scattered(target.device)
    blocks = grid.engine.keys()
    points = grid.transform_cell_to_world(blocks * 4 + 0.5)
    before, _ = grid(points, backend=target.backend)
    grid.engine.erase(blocks[::2])
    after, mask = grid(points, backend=target.backend)
    assert mask[1::2].all() and after[1::2].equal(before[1::2])
    assert not mask[::2].any() and not after[::2].any()


def test_float_keys_are_rounded_with_a_warning():
    grid = unbounded()
    with pytest.warns(UserWarning, match="rounded towards zero"):
        grid.engine.insert_keys(torch.tensor([[1.9, -1.9, 0.0]]))
    with pytest.raises(inbounds.ArgumentError, match="NaN"):
        grid.engine.insert_keys(torch.full((1, 3), torch.nan))
    assert grid.engine.keys().tolist() == [[1, -1, 0]]


def test_an_empty_grid_has_no_box_and_a_device_that_follows_it():
    grid = unbounded()
    grid.device = "meta"
    assert grid.bbox_min is None and grid.bbox_max is None and grid.device.type == "cpu"
