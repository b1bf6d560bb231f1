"""Rays, meshes and filters, against what torch-ash gave on a GPU for a grid with erased blocks."""

import json

import pytest
import torch

import inbounds
from tests.support import DEVICES, assert_close, assert_same_bits, golden

ISO_VALUE = 2**-7


def recorded(prefix, device="cpu"):
    return {name: tensor.to(device) for name, tensor in golden("ash_geometry", prefix).items()}


def golden_grid(device):
    arguments = json.loads(golden("ash_geometry")["arguments"])
    grid = inbounds.UnBoundedSparseDenseGrid(**arguments, device=device)
    grid.load_state_dict(recorded("state/"), strict=True)
    return grid


def assert_same_points(ours, theirs):
    """torch-ash's order is different on every run."""
    distances = torch.cdist(theirs.double(), ours.double())
    assert len(ours) == len(theirs) and max(distances.amin(d).max() for d in (0, 1)) < 1e-6


def test_a_checkpoint_with_erased_blocks_is_saved_as_it_was_loaded():
    assert_same_bits(golden_grid("cpu").state_dict().values(), recorded("state/").values())


def test_near_and_far(target):
    rays = recorded("rays/", target.device)
    ends = golden_grid(target.device).ray_find_near_far(
        rays["origins"], rays["directions"], 0.125, 4.0, 0.01, backend=target.backend
    )
    assert_same_bits(ends, [rays["near"], rays["far"]])


@pytest.mark.parametrize("most", [16, 200])
def test_samples(target, most):
    rays, want = recorded("rays/", target.device), recorded(f"samples/{most}/", target.device)
    hits = rays["near"] >= 0  # torch-ash samples the others too, from behind their origins
    arguments = [rays[name][hits] for name in ("origins", "directions", "near", "far")]
    grid = golden_grid(target.device)
    sampled, starts, ends, totals = grid.ray_sample(*arguments, most, backend=target.backend)
    assert_same_bits([sampled, totals], [want["rays"], want["totals"]])
    assert_close([starts, ends], [want["starts"], want["ends"]])


def test_the_mesh(target):
    grid, want = golden_grid(target.device), recorded("mesh/", target.device)
    arguments = (*grid.embeddings.unbind(2), ISO_VALUE)
    vertices, triangles = grid.extract_mesh(*arguments, backend=target.backend)
    assert len(triangles) == len(want["triangles"])
    assert_same_points(vertices, want["vertices"])

    # A cube's loop of vertices can be filled in several ways. Each has the same vector area.
    def areas_by_cube(corners):
        corners = corners.double().cpu()
        cubes, owner = (corners.mean(1) / grid.cell_size).floor().unique(dim=0, return_inverse=True)
        areas = torch.linalg.cross(*(corners[:, 1:] - corners[:, :1]).unbind(1))
        return cubes, torch.zeros_like(cubes).index_add_(0, owner, areas)

    expected = areas_by_cube(want["vertices"][want["triangles"]])
    torch.testing.assert_close(areas_by_cube(vertices[triangles]), expected, rtol=0, atol=1e-7)


def test_the_point_cloud(target):
    grid, options = golden_grid(target.device), {"vertices_only": True, "backend": target.backend}
    cloud = grid.marching_cubes(*grid.embeddings.unbind(2), iso_value=ISO_VALUE, **options)
    points = torch.from_numpy(cloud.point.positions.numpy())

    # torch-ash gives up on a cell's edges at the first that leads into a missing block.
    cells = points / grid.cell_size
    along = (cells != cells.floor()).int().argmax(1, keepdim=True)
    blocks = (cells.floor().long().unsqueeze(1) + torch.eye(3).long()) // grid.grid_dim
    is_missing = ~grid.engine.find(blocks.to(target.device))[1].cpu()
    given_up = (is_missing & (torch.arange(3) < along)).any(1)
    assert_same_points(points[~given_up], recorded("mesh/")["points"])


@pytest.mark.parametrize("device", DEVICES)
def test_the_gaussian_filter(device):
    grid = golden_grid(device)
    grid.gaussian_filter_(3, 1.5)
    assert_close([grid.embeddings.detach()], [recorded("filter/")["embeddings"]])
