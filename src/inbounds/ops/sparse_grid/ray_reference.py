"""Marching rays through a grid's blocks by torch-ash's rules, in plain PyTorch and in cells.

A ray is tried at the distances `near + k * step`, for whole numbers k. Each distance is computed
from k and not by adding up steps, so that skipping some leaves the others exactly as they were.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from inbounds.ops.sparse_grid.coordinates import (
    LEVEL_BITS,
    LEVELS,
    search,
    sorted_codes,
    split,
    within_reach,
)

MOST_STEPS = 2**30
SHORTEST_STEP = 0.7
MISSED = -1.0


class Lines(NamedTuple):
    """Contiguous float32 tensors: (N, 3) for the first two, and (N,) for the others."""

    origins: Tensor
    directions: Tensor
    near: Tensor
    far: Tensor

    def in_steps_of(self, step: Tensor) -> "Rays":
        """A ray that leads nowhere gets an empty range, so that no loop waits for it to end."""
        leads_somewhere = (self.origins + self.directions).isfinite().all(1)
        far = torch.where(leads_somewhere, self.far, -torch.inf)
        return Rays(self.origins, self.directions, self.near, far, step)


class Rays(NamedTuple):
    origins: Tensor
    directions: Tensor
    near: Tensor
    far: Tensor
    step: Tensor

    def only(self, chosen: Tensor) -> "Rays":
        return Rays(*(tensor[chosen] for tensor in self))

    def distance(self, k: Tensor) -> Tensor:
        return self.near + k * self.step

    def blocks(self, k: Tensor, grid_dim: int) -> tuple[Tensor, Tensor]:
        """The block at each ray's step k, and whether that step is within reach and range."""
        t = self.distance(k)
        blocks, _, near = split(self.origins + t.unsqueeze(1) * self.directions, grid_dim)
        return blocks, near & within_reach(blocks) & (t < self.far)


def samples(
    lines: Lines, keys: Tensor, size: Tensor, grid_dim: int, most: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each sample's ray, start and end, and the number of samples up to each ray's last.

    A step inside a block is a sample. From a step outside, the ray goes on `grid_dim` steps later.
    """
    rays = lines.in_steps_of(((lines.far - lines.near) * (1 / most)).clamp(min=SHORTEST_STEP))
    codes, _ = sorted_codes(keys, size)
    counts = torch.zeros_like(rays.near, dtype=torch.long)
    ray = ((rays.near >= 0) & (rays.near < rays.far)).nonzero()[:, 0]
    k, start = torch.zeros_like(ray), rays.near[ray]

    taken = [(ray[:0], ray[:0], start[:0], start[:0])]
    while len(ray):
        active = rays.only(ray)
        blocks, valid = active.blocks(k, grid_dim)
        hit = valid & search(codes, blocks)[1]
        k = k + torch.where(hit, 1, grid_dim)
        end, sampled = active.distance(k), ray[hit]
        taken.append((sampled, counts[sampled], start[hit], end[hit]))
        counts[sampled] += 1

        goes_on = (k < most) & (end < active.far)
        ray, k, start = ray[goes_on], k[goes_on], torch.where(hit, end, start)[goes_on]

    sampled, rank, starts, ends = map(torch.cat, zip(*taken, strict=True))
    totals = counts.cumsum(0)
    order = ((totals - counts)[sampled] + rank).argsort()
    return sampled[order], starts[order], ends[order], totals


def near_and_far(lines: Lines, keys: Tensor, size: Tensor, grid_dim: int) -> tuple[Tensor, Tensor]:
    """A range along each ray around the blocks that it meets, from trials half a block apart."""
    step = torch.full_like(lines.near, grid_dim / 2)
    rays = lines._replace(near=lines.near.clamp(min=0)).in_steps_of(step)
    first, last, count = _hits(rays, keys, size, grid_dim)

    # torch-ash moves the near end back by one step for each further hit.
    near = rays.distance((first - count + 1).clamp(min=0))
    far = rays.distance(last + 1).minimum(lines.far)
    return torch.where(count > 0, near, MISSED), torch.where(count > 0, far, lines.far)


def _hits(rays: Rays, keys: Tensor, size: Tensor, grid_dim: int) -> Tensor:
    """For each ray, the first and the last step that lie in a block, and how many do: (3, N).

    The ray crosses one region at a time. It moves to smaller regions where a region holds blocks,
    and to larger ones as it leaves them behind, so that empty space costs only its logarithm.
    """
    levels = [sorted_codes(keys >> level * LEVEL_BITS, size)[0] for level in range(LEVELS)]
    result = keys.new_zeros((3, len(rays.near)), dtype=torch.int32)
    ray = torch.arange(len(rays.near), device=keys.device)
    k, level = torch.zeros_like(ray), torch.zeros_like(ray)

    while len(ray):
        active = rays.only(ray)
        blocks, valid = active.blocks(k, grid_dim)
        valid &= k < MOST_STEPS
        shift = (level * LEVEL_BITS).unsqueeze(1)
        occupied = torch.zeros_like(valid)
        for number in level.unique().tolist():
            occupied |= (level == number) & search(levels[number], blocks >> shift)[1]
        descends, hit = occupied & (level > 0), occupied & (level == 0) & valid

        last = _last_step_in_region(active, k, blocks >> shift, shift, valid & ~descends, grid_dim)
        first, _, count = result[:, ray[hit]]
        first = torch.where(count == 0, k[hit], first)
        result[:, ray[hit]] = torch.stack([first, last[hit], count + (last - k + 1)[hit]]).int()

        k = torch.where(descends, k, last + 1)
        parent = shift + LEVEL_BITS
        ascends = (active.blocks(k, grid_dim)[0] >> parent != blocks >> parent).any(1)
        level = torch.where(descends, level - 1, (level + ascends).clamp(max=LEVELS - 1))
        ray, k, level = ray[valid], k[valid], level[valid]
    return result


def _last_step_in_region(
    rays: Rays, k: Tensor, region: Tensor, shift: Tensor, wanted: Tensor, grid_dim: int
) -> Tensor:
    """A step from k on, near the last, such that all up to it are in k's region and in range.

    The estimate may be wrong by rounding, so it is checked. No coordinate ever turns back along a
    ray, so the steps between two that are in a region are in it too.
    """
    faces = ((region + (rays.directions > 0)) << shift) * grid_dim
    exits = (faces - rays.origins) / rays.directions
    ahead = (rays.directions != 0) & (exits >= rays.distance(k).unsqueeze(1))
    leaves = torch.where(ahead, exits, torch.inf).amin(1).minimum(rays.far)
    estimate = ((leaves - rays.near) / rays.step).clamp(0, MOST_STEPS)
    last = (torch.where(wanted, estimate, 0).ceil().long() - 1).maximum(k)
    while True:
        blocks, valid = rays.blocks(last, grid_dim)
        too_far = (last > k) & ~(valid & (blocks >> shift == region).all(1))
        if not too_far.any():
            return last
        last = torch.where(too_far, k + (last - k) // 2, last)
