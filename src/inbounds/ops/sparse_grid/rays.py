"""Where rays meet a grid's blocks, by torch-ash's rules. All lengths here are in cells."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import torch
from torch import Tensor

from inbounds.ops.sparse_grid import ray_reference
from inbounds.ops.sparse_grid.blocks import Entries
from inbounds.ops.sparse_grid.ray_reference import MOST_STEPS, Rays
from inbounds.runtime import checks
from inbounds.runtime.backends import Backend, uses_triton

SHORTEST_STEP = 0.7
MISSED = -1.0


def near_and_far(
    lines: tuple[Tensor, Tensor],
    limits: tuple[Tensor, Tensor],
    blocks: Entries,
    grid_dim: int,
    backend: Backend,
) -> tuple[Tensor, Tensor]:
    """A range along each ray around the blocks that it meets, from trials half a block apart."""
    t_min, t_max, step = limits[0].clamp(min=0), limits[1], grid_dim / 2
    rays = _rays(*lines, t_min, t_max, torch.full_like(t_min, step))
    with _implementation(backend, rays) as implementation:
        first, last, count = implementation.hits(rays, blocks.keys, blocks.size, grid_dim)

    # torch-ash moves the near end back by one step for each further hit.
    near = rays.distance((first - count + 1).clamp(min=0))
    far = rays.distance(last + 1).minimum(t_max)
    return torch.where(count > 0, near, MISSED), torch.where(count > 0, far, t_max)


def samples(
    lines: tuple[Tensor, Tensor],
    limits: tuple[Tensor, Tensor],
    most: int,
    blocks: Entries,
    grid_dim: int,
    backend: Backend,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """See `ray_reference.samples`."""
    checks.at_least("max_samples_per_ray", 1, most)
    (near, far), most = limits, min(int(most), MOST_STEPS)
    rays = _rays(*lines, near, far, ((far - near) * (1 / most)).clamp(min=SHORTEST_STEP))
    with _implementation(backend, rays) as implementation:
        return implementation.samples(rays, blocks.keys, blocks.size, grid_dim, most)


def _rays(origins: Tensor, directions: Tensor, *lengths: Tensor) -> Rays:
    checks.shape("rays_d", directions, origins.shape, "pass a direction for each origin")
    rays = Rays(*(tensor.float().contiguous() for tensor in (origins, directions, *lengths)))

    # A ray that leads nowhere gets an empty range, so that no loop waits for it to end.
    leads_somewhere = (rays.origins + rays.directions).isfinite().all(1)
    return rays._replace(far=torch.where(leads_somewhere, rays.far, -torch.inf))


@contextmanager
def _implementation(backend: Backend, rays: Rays) -> Iterator[ModuleType]:
    if not uses_triton(backend, rays):
        yield ray_reference
        return
    with torch.cuda.device_of(rays.origins):
        yield importlib.import_module("inbounds.ops.sparse_grid.ray_kernels")
