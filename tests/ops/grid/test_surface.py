import collections
import math

import pytest
import torch

import inbounds
from inbounds.ops.sparse_grid import cube_cases
from inbounds.ops.sparse_grid.surface_reference import MOST_TRIANGLES
from tests.ops.grid.scenes import dense, filled_with, scattered
from tests.support import DEVICES, TRITON_TARGETS, assert_same_bits


def assert_closed(triangles):
    """Each edge is walked once in each direction: no crack, no flipped or doubled triangle."""
    pairs = torch.stack([triangles, triangles.roll(-1, 1)], -1).view(-1, 2).tolist()
    edges = collections.Counter(map(tuple, pairs))
    assert edges and all(count == 1 and edges[b, a] == 1 for (a, b), count in edges.items())


def sphere(device="cpu", dim=4, radius=0.6):
    grid = inbounds.UnBoundedSparseDenseGrid(3, 30_000 // dim, 1, dim, 0.05, device)
    points = torch.nn.functional.normalize(torch.randn(20_000, 3, device=device), dim=1) * radius
    grid.spatial_init_(points, dilation=1 + (dim == 1), bidirectional=True)
    values = filled_with(grid, lambda x: x.norm(dim=1) - radius)
    return grid, values, torch.ones_like(values)


def test_the_table_has_room_for_every_case():
    assert max(len(cube_cases.triangles(case)) for case in range(256)) == MOST_TRIANGLES


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dim", [1, 3, 8])
@pytest.mark.parametrize("iso_value", [0.0, -0.02])
def test_a_sphere_is_closed_and_faces_outwards(device, dim, iso_value):
    grid, values, weights = sphere(device, dim)
    vertices, triangles = grid.extract_mesh(values, weights, iso_value)
    assert_closed(triangles)
    radius = 0.6 + iso_value
    assert len(vertices) - len(triangles) / 2 == 2  # Euler's formula
    assert (vertices.norm(dim=1) - radius).abs().max() < 1e-3
    volume = vertices[triangles].det().sum() / 6
    assert volume.item() == pytest.approx(4 / 3 * math.pi * radius**3, rel=0.01)


@pytest.mark.parametrize("device", DEVICES)
def test_noise_that_has_every_case_has_no_cracks(device):
    grid = scattered(device, share=1.0)
    noise = filled_with(grid, lambda x: torch.randn_like(x[:, 0]) + 99 * (x.abs().amax(1) > 2.6))
    inside = (dense(grid, noise)[0] < 0).long()
    corners = inside.unfold(0, 2, 1).unfold(1, 2, 1).unfold(2, 2, 1).reshape(-1, 8)
    assert len(corners.unique(dim=0)) == 256
    assert_closed(grid.extract_mesh(noise, torch.ones_like(noise))[1])


def test_the_mesh_does_not_depend_on_rows_or_on_the_size_of_a_block():
    def mesh(dim, reverse):
        grid = inbounds.SparseDenseGrid(3, 512, 1, dim)
        steps = torch.arange(-8 // dim, 8 // dim)
        parts = torch.cartesian_prod(steps, steps, steps).chunk(5)
        for part in parts[::-1] if reverse else parts:
            grid.engine.insert_keys(part)
        values = filled_with(grid, lambda x: x.float().sin().sum(1))
        return grid.extract_mesh(values, torch.ones_like(values))

    assert_same_bits(mesh(2, False), mesh(2, True))
    small, large = (v[t].flatten(1).unique(dim=0) for v, t in (mesh(2, False), mesh(8, False)))
    assert len(small) and small.equal(large)


@pytest.mark.parametrize("device", DEVICES)
def test_only_cubes_with_eight_known_corners_have_triangles(device):
    grid = scattered(device, share=0.7)
    values, weights = grid.embeddings.detach().clone().unbind(-1)
    values[values > 2.5] = math.nan
    known = dense(grid, (weights >= -1.5) & values.isfinite())[0].cpu()
    volume = dense(grid, values)[0].cpu()

    def corners(tensor):
        return tensor.unfold(0, 2, 1).unfold(1, 2, 1).unfold(2, 2, 1).flatten(3)

    cases = ((corners(volume) < 0) * 2 ** torch.arange(8)).sum(-1)[corners(known).all(-1)]
    vertices, triangles = grid.extract_mesh(values, weights, weight_thr=-1.5)
    assert len(triangles) == sum(len(cube_cases.triangles(case)) for case in cases.tolist())
    assert triangles.unique().tolist() == list(range(len(vertices))) and vertices.isfinite().all()

    signs = torch.where(known, volume, 0).sign()
    crossings = sum((signs.unfold(dim, 2, 1).prod(-1) < 0).sum() for dim in range(3))
    cloud = grid.marching_cubes(values, weights, weight_thr=-1.5, vertices_only=True)
    assert len(cloud.point.positions) == crossings


def test_marching_cubes_has_open3ds_fields():
    grid, values, weights = sphere()

    def normal(x):
        return torch.autograd.grad(x.requires_grad_().norm(dim=1).sum(), x)[0]

    mesh = grid.marching_cubes(values[..., None], weights, color_fn=torch.abs, normal_fn=normal)
    vertices, triangles = grid.extract_mesh(values, weights)
    assert (mesh.vertex.positions.numpy() == vertices.numpy()).all()
    assert (mesh.triangle.indices.numpy() == triangles.numpy()).all()
    assert (mesh.vertex["colors"].numpy() == vertices.abs().numpy()).all()
    assert abs(mesh.vertex["normals"].numpy() - vertices.numpy() / 0.6).max() < 0.01


@pytest.mark.parametrize("target", TRITON_TARGETS, ids=str)
@pytest.mark.parametrize(
    ("dim", "extent", "dtype", "weight_dtype"),
    [
        (1, 4, torch.float32, torch.bool),
        (3, 2, torch.float64, torch.int64),
        (4, 2, torch.float16, torch.float16),
        (8, 1, torch.float32, torch.float32),
    ],
)
def test_the_kernels_give_the_references_bits_in_its_order(
    target, dim, extent, dtype, weight_dtype
):
    grid = scattered(target.device, dim, share=0.9, extent=extent)
    grid.engine.erase(grid.engine.keys()[:1])
    values, noise = grid.embeddings.detach().to(dtype).unbind(-1)
    values[noise > 2.3], values[noise.abs() < 0.05], values[0, 0] = math.nan, -0.25, math.inf
    arguments = {"weights": (noise > -2).to(weight_dtype), "iso_value": -0.25, "weight_thr": 0.5}

    def surfaces(backend):
        cloud = grid.marching_cubes(values, **arguments, vertices_only=True, backend=backend)
        mesh = grid.extract_mesh(values, **arguments, backend=backend)
        return [*mesh, torch.from_numpy(cloud.point.positions.numpy())]

    expected = surfaces("reference")
    assert all(len(tensor) > 50 for tensor in expected)
    for _ in range(2):  # the second call is played from its plan
        assert_same_bits(surfaces("triton"), expected)


@pytest.mark.parametrize("target", TRITON_TARGETS, ids=str)
def test_a_row_that_was_damaged_unseen_counts_as_a_missing_block(target):
    damaged, pruned = (scattered(target.device, share=1.0, extent=1) for _ in range(2))
    damaged.engine.entries()  # which checks the map, as it would not again after this write
    damaged.engine._indices.data[:2] = torch.tensor([-7, 2**40])
    pruned.engine.erase(pruned.engine.keys()[:2])
    arguments = (*pruned.embeddings.unbind(-1), 0.0, -9.0)
    assert_same_bits(*(g.extract_mesh(*arguments, backend="triton") for g in (damaged, pruned)))


@pytest.mark.parametrize("vertices_only", [False, True])
def test_no_surface(target, vertices_only):
    empty = inbounds.SparseDenseGrid(3, 4, 1, 2, target.device)
    for grid in (empty, scattered(target.device, extent=1)):
        ones = [torch.ones_like(grid.embeddings[..., 0])] * 2
        options = {"vertices_only": vertices_only, "backend": target.backend}
        assert grid.marching_cubes(*ones, None, None, **options) is None
        mesh = grid.extract_mesh(*ones, backend=target.backend)
        assert [tensor.shape for tensor in mesh] == [(0, 3), (0, 3)]


@pytest.mark.slow
def test_rays_and_meshes_work_inside_a_compiled_function(target):
    grid, options = scattered(target.device, share=1.0, extent=1), {"backend": target.backend}

    def work(rays):
        limits = grid.ray_find_near_far(rays / 9, rays, 0.0, 5.0, **options)
        samples = grid.ray_sample(rays / 9, rays, *limits, 9, **options)
        values, weights = grid.embeddings.unbind(2)
        return samples + grid.extract_mesh(values, weights, 0.0, -9.0, **options)

    rays = torch.eye(3, device=target.device)
    assert_same_bits(torch.compile(work, backend="eager")(rays), work(rays))


def test_values_of_the_wrong_shape_are_named():
    grid = scattered()
    with pytest.raises(inbounds.ArgumentError, match="`tsdfs` has shape"):
        grid.extract_mesh(grid.embeddings, grid.embeddings[..., 1])
