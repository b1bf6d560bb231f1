"""Marching rays through a grid's blocks, in Triton. `ray_reference` explains both functions."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from inbounds._compat.compiler import never_compiled
from inbounds.kernels import hashing
from inbounds.kernels.indexing import cdiv
from inbounds.ops.sparse_grid import coordinates, ray_reference
from inbounds.ops.sparse_grid.ray_reference import Lines
from inbounds.ops.sparse_grid.table_kernels import LEVEL_BITS, extend_code, hash_table, split
from inbounds.runtime.launch import kernel, launch
from inbounds.runtime.plans.cache import PlanCache

LEVELS = tl.constexpr(coordinates.LEVELS)
MOST_STEPS = tl.constexpr(ray_reference.MOST_STEPS)
SHORTEST_STEP = tl.constexpr(ray_reference.SHORTEST_STEP)
MISSED = tl.constexpr(ray_reference.MISSED)
LANES = 32  # one warp, so that a loop's condition needs no shared memory


@never_compiled
def samples(
    rays: Lines, keys: Tensor, size: Tensor, grid_dim: int, most: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The same kernel runs twice: to count each ray's samples, and then to write them."""
    owners, totals = _COUNT((keys, size, *rays), (grid_dim, most))
    total = int(totals[-1]) if totals.numel() else 0
    sampled = totals.new_empty(total)
    starts, ends = _WRITE((sampled, owners, totals, *rays), (grid_dim, most))
    return sampled, starts, ends, totals


@never_compiled
def near_and_far(rays: Lines, keys: Tensor, size: Tensor, grid_dim: int) -> tuple[Tensor, ...]:
    return _BOUND((keys, size, *rays), (grid_dim,))


def _count(keys: Tensor, size: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    *rays, grid_dim, most = rest
    owners = hash_table(keys, size)[0]["owners_ptr"]
    counts = keys.new_empty(rays[0].shape[0], dtype=torch.long)
    _march(owners, counts, Lines(*rays), grid_dim, most, outputs=(None, None, None), total=0)
    return owners, counts.cumsum(0, dtype=torch.long)


def _write(sampled: Tensor, owners: Tensor, totals: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    *rays, grid_dim, most = rest
    total = sampled.shape[0]
    starts, ends = rays[0].new_empty(total), rays[0].new_empty(total)
    if total:
        _march(owners, totals, Lines(*rays), grid_dim, most, (sampled, starts, ends), total)
    return starts, ends


def _march(
    owners: Tensor,
    totals: Tensor,
    rays: Lines,
    grid_dim: int,
    most: int,
    outputs: tuple[Tensor | None, ...],
    total: int,
) -> None:
    launch(
        sparse_grid_samples_kernel,
        totals.shape[0],
        totals_ptr=totals,
        sampled_ptr=outputs[0],
        starts_ptr=outputs[1],
        ends_ptr=outputs[2],
        **_pointers(rays),
        owners_ptr=owners,
        slots=owners.shape[1],
        total=total,
        most=most,
        GRID_DIM=grid_dim,
        LANES=LANES,
        num_warps=1,
    )


def _bound(keys: Tensor, size: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    rays, grid_dim = Lines(*rest[:-1]), rest[-1]
    count = rays.near.shape[0]
    near, far = rays.near.new_empty(count), rays.near.new_empty(count)
    launch(
        sparse_grid_hits_kernel,
        cdiv(count, LANES),
        out_near_ptr=near,
        out_far_ptr=far,
        **_pointers(rays),
        **hash_table(keys, size, coordinates.LEVELS)[0],
        count=count,
        GRID_DIM=grid_dim,
        LANES=LANES,
        num_warps=1,
    )
    return near, far


_COUNT = PlanCache(_count, ("keys", "size", *Lines._fields))
_WRITE = PlanCache(_write, ("sampled", "owners", "totals", *Lines._fields))
_BOUND = PlanCache(_bound, ("keys", "size", *Lines._fields))


def _pointers(rays: Lines) -> dict[str, Any]:
    pointers = {f"{name}_ptr": tensor for name, tensor in rays._asdict().items()}
    return pointers | {"any_alignment": tuple(pointers)}


@triton.jit
def _load_ray(pointers: tl.tuple, index: tl.tensor) -> tl.tuple:
    """The fields of `Rays` but the step, with a tuple of three axes for each of the first two."""
    origins_ptr, directions_ptr, near_ptr, far_ptr = pointers
    near, far = tl.load(near_ptr + index), tl.load(far_ptr + index)
    origin: tl.tuple = ()
    direction: tl.tuple = ()
    for axis in tl.static_range(3):
        origin += (tl.load(origins_ptr + index * 3 + axis),)
        direction += (tl.load(directions_ptr + index * 3 + axis),)
        leads_somewhere = tl.abs(origin[axis] + direction[axis]) < float("inf")
        far = tl.where(leads_somewhere, far, float("-inf"))
    return origin, direction, near, far


@triton.jit
def _distance(ray: tl.tuple, k: tl.tensor) -> tl.tensor:
    _, _, near, _, step = ray
    return near + k.to(tl.float32) * step


@triton.jit
def _region(ray: tl.tuple, k: tl.tensor, shift: tl.tensor, GRID_DIM: tl.constexpr) -> tl.tuple:
    """The code of the region at step k, and whether that step is within reach and range."""
    origin, direction, _, far, _ = ray
    t = _distance(ray, k)
    code, valid = tl.zeros(t.shape, tl.int64), t < far
    for axis in tl.static_range(2, -1, -1):
        block, _, near = split(origin[axis] + t * direction[axis], GRID_DIM)
        code, valid = extend_code(code, block >> shift), valid & near
    return code, valid


@kernel
def sparse_grid_samples_kernel(
    totals_ptr: tl.tensor,
    sampled_ptr: tl.tensor,
    starts_ptr: tl.tensor,
    ends_ptr: tl.tensor,
    origins_ptr: tl.tensor,
    directions_ptr: tl.tensor,
    near_ptr: tl.tensor,
    far_ptr: tl.tensor,
    owners_ptr: tl.tensor,
    slots: tl.int64,
    total: tl.int64,
    most: tl.int64,
    GRID_DIM: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """A program follows one ray, and tries a step in each lane. With no outputs, it only counts."""
    index, lane = tl.program_id(0).to(tl.int64), tl.arange(0, LANES)
    pointers = (origins_ptr, directions_ptr, near_ptr, far_ptr)
    origin, direction, start, far = _load_ray(pointers, index)
    share = (1 / most.to(tl.float64)).to(tl.float32)
    ray = (origin, direction, start, far, tl.maximum((far - start) * share, SHORTEST_STEP))
    written = tl.full((), 0, tl.int64)
    if sampled_ptr is not None:
        written = tl.load(totals_ptr + index - 1, index > 0, other=0)

    k = tl.where(start >= 0, 0, most)
    while (k < most) & (_distance(ray, k) < far):
        # Long strides as far as the first block.
        code, valid = _region(ray, k + lane * GRID_DIM, 0, GRID_DIM)
        hit = hashing.find(owners_ptr, code, valid, slots)[1]
        k += tl.min(tl.where(hit, lane, LANES)) * GRID_DIM

        # Then single steps as far as the first gap.
        code, valid = _region(ray, k + lane, 0, GRID_DIM)
        hit = hashing.find(owners_ptr, code, valid & (k + lane < most), slots)[1]
        run = tl.min(tl.where(hit, LANES, lane))
        if sampled_ptr is not None:
            sample = written + lane
            mask = (lane < run) & (sample < total)
            tl.store(sampled_ptr + sample, index, mask)
            tl.store(starts_ptr + sample, tl.where(lane > 0, _distance(ray, k + lane), start), mask)
            tl.store(ends_ptr + sample, _distance(ray, k + lane + 1), mask)
        k += run
        written += run
        start = tl.where(run > 0, _distance(ray, k), start)

    if sampled_ptr is None:
        tl.store(totals_ptr + index, written)


@triton.jit
def _last_step_in_region(
    ray: tl.tuple,
    k: tl.tensor,
    code: tl.tensor,
    shift: tl.tensor,
    wanted: tl.tensor,
    GRID_DIM: tl.constexpr,
) -> tl.tensor:
    origin, direction, near, leaves, step = ray
    t = _distance(ray, k)
    for axis in tl.static_range(3):
        region = split(origin[axis] + t * direction[axis], GRID_DIM)[0] >> shift
        face = ((region + (direction[axis] > 0).to(tl.int32)) << shift).to(tl.float32) * GRID_DIM
        moves = direction[axis] != 0
        at_face = (face - origin[axis]) / tl.where(moves, direction[axis], 1.0)
        leaves = tl.where(moves & (at_face >= t), tl.minimum(at_face, leaves), leaves)
    estimate = tl.minimum(tl.where(wanted, (leaves - near) / step, 0.0), 1.0 * MOST_STEPS)
    last = tl.maximum(tl.ceil(estimate).to(tl.int32) - 1, k)

    # The body reads `too_far`: Triton cannot compile a loop in which only the condition does.
    too_far = last > k
    while tl.max(too_far.to(tl.int32)) > 0:
        code_at_last, valid = _region(ray, last, shift, GRID_DIM)
        too_far &= (last > k) & ~(valid & (code_at_last == code))
        last = tl.where(too_far, k + (last - k) // 2, last)
    return last


@kernel
def sparse_grid_hits_kernel(
    out_near_ptr: tl.tensor,
    out_far_ptr: tl.tensor,
    origins_ptr: tl.tensor,
    directions_ptr: tl.tensor,
    near_ptr: tl.tensor,
    far_ptr: tl.tensor,
    owners_ptr: tl.tensor,
    slots: tl.int64,
    count: tl.int64,
    GRID_DIM: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """Each lane follows one ray."""
    index = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)
    pointers = (origins_ptr, directions_ptr, near_ptr, far_ptr)
    origin, direction, near, far = _load_ray(pointers, tl.minimum(index, count - 1))
    ray = (origin, direction, tl.where(near < 0, 0.0, near), far, GRID_DIM / 2)
    zeros = tl.zeros((LANES,), tl.int32)
    k, level, first_hit, last_hit, hit_count = zeros, zeros, zeros, zeros, zeros

    active = index < count
    while tl.max(active.to(tl.int32)) > 0:
        shift = level * LEVEL_BITS
        code, valid = _region(ray, k, shift, GRID_DIM)
        active &= valid & (k < MOST_STEPS)
        occupied = hashing.find(owners_ptr + level * slots, code, active, slots)[1]
        descends, hit = occupied & (level > 0), occupied & (level == 0)

        last = _last_step_in_region(ray, k, code, shift, active & ~descends, GRID_DIM)
        first_hit = tl.where(hit & (hit_count == 0), k, first_hit)
        last_hit = tl.where(hit, last, last_hit)
        hit_count += tl.where(hit, last - k + 1, 0)

        parent = _region(ray, k, shift + LEVEL_BITS, GRID_DIM)[0]
        k = tl.where(active & ~descends, last + 1, k)
        ascends = _region(ray, k, shift + LEVEL_BITS, GRID_DIM)[0] != parent
        level = tl.where(descends, level - 1, tl.minimum(level + ascends.to(tl.int32), LEVELS - 1))

    limit = tl.load(far_ptr + index, index < count)
    near = _distance(ray, tl.maximum(first_hit - hit_count + 1, 0))
    far = tl.minimum(_distance(ray, last_hit + 1), limit)
    tl.store(out_near_ptr + index, tl.where(hit_count > 0, near, MISSED), index < count)
    tl.store(out_far_ptr + index, tl.where(hit_count > 0, far, limit), index < count)
