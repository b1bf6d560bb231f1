"""`import ash` where torch-ash is not installed."""

import importlib
from unittest import mock

import pytest
import torch

import inbounds
from inbounds.patching.ash import routes
from tests.ops.grid.scenes import scattered
from tests.support import DEVICES, assert_close


@pytest.fixture
def ash(packages):
    with inbounds.patch():
        yield importlib.import_module("ash")


def through_tables(grid, points):
    rows, cells, offsets, found = grid.query(grid.transform_world_to_cell(points))
    tables = grid.lut_grid_nb2grid_idx, grid.lut_cell_nb2cell_idx, grid.lut_cell_nb2grid_nb
    return [grid.embeddings, offsets, rows, cells, found, *tables, grid.grid_dim]


def test_its_grids_are_ours_and_stay_as_they_are(ash):
    assert ash.grid.UnBoundedSparseDenseGrid is inbounds.UnBoundedSparseDenseGrid
    with pytest.raises(inbounds.ArgumentError, match="`x` has shape"):
        ash.SparseDenseGrid(3, 1, 1, 1).query(torch.ones(3))
    assert ash.DotDict({"depth": 2}).depth == 2 and not hasattr(ash.DotDict(), "depth")


@pytest.mark.parametrize("is_built", [False, True])
def test_a_checkout_of_torch_ash_is_used_only_if_it_was_built(packages, is_built):
    packages("ash/__init__.py", "SparseDenseGrid = 'theirs'")
    packages("ash/src/grid.cu", "")
    with inbounds.patch(), mock.patch.object(routes, "find_spec", lambda _: is_built or None):
        grid = importlib.import_module("ash").SparseDenseGrid
    assert grid == ("theirs" if is_built else inbounds.SparseDenseGrid)


@pytest.mark.parametrize("name", ["HashMap", "HashEmbedding", "ASHEngine", "ASHModule", "MLP"])
def test_what_is_missing_is_named(ash, name):
    with pytest.raises(ImportError, match=f"has no `{name}`"):
        getattr(ash, name)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("interpolation", ["linear", "smooth_step"])
def test_a_query_through_the_tables_is_the_grids_own(ash, device, interpolation):
    grid, points = scattered(device, share=0.8), torch.randn(200, 3, device=device)
    points[:50, 0] = -1e-12  # its offset rounds up to 1
    inputs = [grid.embeddings, points.requires_grad_()]
    arguments = [*through_tables(grid, points), interpolation]
    z = torch.randn(200, 2, device=device)

    def with_derivatives(out):
        first = torch.autograd.grad(out, inputs, z, create_graph=True)
        second = torch.autograd.grad(first[1].square().sum(), grid.embeddings, retain_graph=True)
        return [tensor.detach() for tensor in (out, *first, *second)]

    want = with_derivatives(grid(points, interpolation)[0])
    assert_close(with_derivatives(ash.SparseDenseGridQuery.apply(*arguments)), want)
    embeddings, offsets = ash.SparseDenseGridQueryBackward.apply(z, *arguments)
    assert_close([embeddings.detach(), offsets.detach() * 4], want[1:3])


@pytest.mark.parametrize(("argument", "value"), [(2, -1), (2, 10**6), (3, 64), (3, -1)])
def test_an_index_out_of_range_gives_zeros(ash, argument, value):
    arguments = through_tables(scattered(share=1.0), torch.rand(2, 3))
    arguments[argument][0] = value
    assert ash.SparseDenseGridQuery.apply(*arguments).any(1).tolist() == [False, True]


@pytest.mark.parametrize("bidirectional", [False, True])
def test_the_tables_lead_to_each_cells_neighbours(ash, bidirectional):
    grid = scattered(dim=2)
    beyond, within = grid.construct_cell_neighbor_lut(3, bidirectional)
    coordinates, neighbours = grid.construct_grid_neighbor_lut(2, bidirectional)
    offsets, _ = ash.enumerate_neighbor_coord_offsets(3, 3, bidirectional, "cpu")
    blocks, cells, rows, _ = grid.items()
    reached = (blocks * 2 + cells).unsqueeze(2) + offsets
    found = neighbours[rows[:, 0]][:, beyond]
    assert (found >= 0).flatten().equal(grid.query(reached.view(-1, 3))[3])
    there = coordinates[found] * 2 + grid._delinearize_cell_indices(within).movedim(1, 2)
    assert there[found >= 0].equal(reached[found >= 0].int())
    assert grid.grid_coords.equal(coordinates) and (coordinates[-1] == -1).all()


def test_a_hash_set(ash):
    keys, members = torch.arange(-6, 6).view(4, 3), ash.HashSet(3, 3, "cpu")
    members.insert(keys[:3].repeat(2, 1))
    with pytest.raises(inbounds.ArgumentError, match="`capacity` is 3"):
        members.insert(keys)
    with pytest.raises(inbounds.ArgumentError, match="`capacity` is 2"):
        members.resize(2)
    assert members.find(keys).tolist() == [True, True, True, False]
    members.resize(4)
    members.insert(keys)
    members.erase(keys[1:3])
    assert members.keys().equal(keys[::3].int())
    members.clear()
    assert members.size() == 0
    with pytest.raises(inbounds.ArgumentError, match="`key_dim` is 2"):
        ash.HashSet(2, 3, "cpu")


def test_the_sine_network(ash):
    net, x = ash.SirenNet(3, 8, 1, num_layers=2, w0=2.0), torch.randn(5, 3)
    state, hidden = net.state_dict(), x
    for layer, w0 in (("layers.0", 30), ("layers.1", 2)):
        hidden = (w0 * (hidden @ state[f"{layer}.weight"].T + state[f"{layer}.bias"])).sin()
    want = hidden @ state["last_layer.weight"].T + state["last_layer.bias"]
    torch.testing.assert_close(net(x), want, rtol=0, atol=1e-4)
