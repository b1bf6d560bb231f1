"""The sparse grid's setups: queries, rays and meshes, beside torch-ash."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from benchmarks import setups
from benchmarks.setups import Function, Setup, randn

CELL, BLOCK = 0.01, 0.08  # in world units
SAMPLES_PER_RAY = 256


def new_grid(capacity: int, features: int, points: Tensor, **growth: Any) -> Any:
    import inbounds

    grid = inbounds.UnBoundedSparseDenseGrid(3, capacity, features, 8, CELL, points.device)
    grid.spatial_init_(points, **growth)
    return grid


def in_torch_ash(ours: Any) -> Any:
    import ash

    sizes = (3, ours.num_embeddings, ours.embedding_dim, 8, CELL)
    theirs = ash.UnBoundedSparseDenseGrid(*sizes, ours.device)
    theirs.load_state_dict(ours.state_dict())
    return theirs


def sparse_grid(features: int, side: int = 32, capacity: int = 40_000, count: int = 10**6) -> Setup:
    """`count` points, spread evenly over a cube of blocks with this many to a side."""
    centres = torch.cartesian_prod(*[torch.arange(side, device=setups.DEVICE) + 0.5] * 3) * BLOCK
    ours = new_grid(capacity, features, centres, dilation=0)

    def call(grid: torch.nn.Module) -> Function:
        def query(embeddings: Tensor, x: Tensor, **options: str) -> Tensor:
            state = {"embeddings": embeddings}
            return torch.func.functional_call(grid, state, (x, "linear"), options)[0]

        return query

    def peers() -> dict[str, Function]:
        return {"torch-ash": call(in_torch_ash(ours))}

    x = torch.rand(count, 3, device=setups.DEVICE) * side * BLOCK
    inputs = (randn(capacity, 512, features), x)
    return Setup(inputs, (count, features), call(ours), peers, batched=(1,))


def crowded_grid(features: int, **sizes: int) -> Setup:
    """All points in 2×2×2 cells of one block. The peer is our own grid, with spread points."""
    spread = sparse_grid(features, **sizes)
    embeddings, x = spread.inputs
    return replace(
        spread,
        inputs=(embeddings, (torch.rand_like(x) * 2 + 3) * CELL),
        peers=lambda: {"spread points": spread.ours},
        truth=partial(spread.ours, backend="reference"),
        peer_inputs=spread.inputs,
    )


def spheres(radius: float, count: int = 1) -> Any:
    """A row of spheres. The first feature is the distance to the nearest, and the second is 1."""
    pitch = round(4 * radius / BLOCK + 4) * BLOCK
    blocks = int(80 * (radius / BLOCK + 1) ** 2)
    surface = normalize(randn(10 * blocks, 3), dim=1) * radius
    along_x = surface.new_tensor([pitch, 0, 0])
    points = torch.cat([surface + number * along_x for number in range(count)])
    grid = new_grid(blocks * count, 2, points, dilation=1, bidirectional=True)

    keys, cells, rows, indices = grid.items()
    at = grid.cell_to_world(keys, cells)
    distance = (at - (at[:, :1] / pitch).round() * along_x).norm(dim=1) - radius
    features = torch.stack([distance, torch.ones_like(distance)], 1)
    grid.embeddings.data[rows, indices] = features.view(len(rows), -1, 2)
    return grid


def without_gradients(grid: Any, inputs: tuple[Tensor, ...], method: str, *rest: Any) -> Setup:
    def call(whose: Any, **options: str) -> Function:
        return lambda *tensors: getattr(whose, method)(*tensors, *rest, **options)

    def peers() -> dict[str, Function]:
        return {"torch-ash": call(in_torch_ash(grid))}

    truth = call(grid, backend="reference")
    return Setup(inputs, None, call(grid), peers, truth, batched=tuple(range(len(inputs))))


def ray_bounds(count: int, radius: float = 1.2) -> Setup:
    return without_gradients(
        spheres(radius), _rays(count, radius), "ray_find_near_far", 0.0, 4 * radius, CELL
    )


def ray_samples(count: int, radius: float = 1.2) -> Setup:
    grid, rays = spheres(radius), _rays(count, radius)
    limits = grid.ray_find_near_far(*rays, 0.0, 4 * radius)
    return without_gradients(grid, (*rays, *limits), "ray_sample", SAMPLES_PER_RAY)


def _rays(count: int, radius: float) -> tuple[Tensor, Tensor]:
    """From inside the sphere, as in a room. torch-ash drops a ray that starts outside its box."""
    origins, directions = normalize(randn(2, count, 3), dim=2)
    return origins * radius / 2, directions


def mesh(radius: float, count: int = 1) -> Setup:
    grid = spheres(radius, count)
    inputs = tuple(feature.contiguous() for feature in grid.embeddings.detach().unbind(2))

    def peers() -> dict[str, Function]:
        return {"torch-ash": partial(_mesh_by_torch_ash, in_torch_ash(grid))}

    truth = partial(grid.extract_mesh, backend="reference")
    return Setup(inputs, None, grid.extract_mesh, peers, truth, batched=())


def _mesh_by_torch_ash(grid: Any, values: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Its `marching_cubes`, up to where that copies the mesh to the CPU for Open3D."""
    from ash.grid import backend

    if grid.lut_grid_nb2grid_idx is None:
        grid.construct_grid_neighbor_lut_(radius=1, bidirectional=False)
    blocks = (grid.engine.items()[1], grid.grid_coords, grid.lut_grid_nb2grid_idx)
    cells = (grid.cell_coords, grid.lut_cell_nb2cell_idx, grid.lut_cell_nb2grid_nb)
    triangles, vertices = backend.marching_cubes(values, weights, *blocks, *cells, 8, 0.0, 1.0)
    return grid.transform_cell_to_world(vertices), triangles
