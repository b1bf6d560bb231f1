"""Rays, against a march that takes every step of one ray at a time."""

import itertools
import math
from unittest import mock

import numpy as np
import pytest
import torch

import inbounds
from inbounds.ops.sparse_grid import ray_reference
from tests.ops.grid.scenes import scattered
from tests.support import assert_same_bits

F = np.float32


def rays(device, count=24):
    """Random ones from inside and outside the blocks, and some along axes and faces."""
    origins = torch.randn(count, 3) * 3
    directions = torch.nn.functional.normalize(torch.randn(count, 3) - origins / 2, dim=1)
    origins[:6], directions[:6] = origins[:6].round(), torch.cat([torch.eye(3), -torch.eye(3)])
    origins[6], directions[6] = torch.tensor([1.0, -5, 0.3]), torch.tensor([-1e-20, 1, 0])
    return origins.to(device), directions.to(device)


def marches(grid, origins, directions):
    """For each ray, a function that says whether a distance in cells is in a block."""
    blocks = set(map(tuple, grid.engine.keys().tolist()))
    cells = grid.transform_world_to_cell(origins).cpu().numpy()
    for o, d in zip(cells, directions.cpu().numpy(), strict=True):
        yield lambda t, o=o, d=d: tuple(np.floor(o + t * d).astype(int) // grid.grid_dim) in blocks


@pytest.mark.parametrize(("dim", "t_min", "t_max"), [(4, 0.0, 12.0), (3, 1.3, 4.1), (1, 0.0, 9.0)])
def test_near_and_far(target, dim, t_min, t_max):
    grid, lines = scattered(target.device, dim), rays(target.device)
    low, high, step, want = F(t_min) * F(4), F(t_max) * F(4), F(dim / 2), []
    for is_in_block in marches(grid, *lines):
        near, far = F(-1), high
        for t in itertools.takewhile(high.__gt__, (low + F(k) * step for k in itertools.count())):
            if is_in_block(t):
                near, far = t if near < 0 else max(near - step, low), min(t + step, high)
        want.append((near, far))

    got = grid.ray_find_near_far(*lines, t_min, t_max, 0.01, backend=target.backend)
    torch.testing.assert_close(torch.stack(got, 1).cpu() * 4, torch.tensor(want))
    assert (got[0] < 0).any() and (got[0] >= 0).any()


@pytest.mark.parametrize(("dim", "share", "most"), [(4, 0.4, 999), (3, 0.4, 7), (8, 1.0, 64)])
def test_samples(target, dim, share, most):
    grid, lines = scattered(target.device, dim, share=share), rays(target.device, 12)
    nears, fars = torch.rand(12), torch.rand(12) * 20
    want = []
    for ray, is_in_block in enumerate(marches(grid, *lines)):
        near, far = F(nears[ray] * 4), F(fars[ray] * 4)
        k, start, step = 0, near, max(F(0.7), (far - near) * F(1 / most))
        while k < most and (t := near + F(k) * step) < far:
            k += 1 if is_in_block(t) else dim
            if is_in_block(t):
                want.append((ray, start, start := near + F(k) * step))

    limits = nears.to(target.device), fars.to(target.device)
    got = [t.cpu() for t in grid.ray_sample(*lines, *limits, most, backend=target.backend)]
    sampled, starts, ends = map(torch.tensor, zip(*want, strict=True))
    assert_same_bits(got, [sampled, starts / 4, ends / 4, sampled.bincount(minlength=12).cumsum(0)])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, in Triton's interpreter
def test_rays_that_lead_nowhere_have_no_samples(target):
    grid = scattered(target.device, share=1.0)
    origins = torch.zeros(7, 3, device=target.device)
    directions = torch.ones_like(origins)
    origins[1, 0], origins[2, 1], origins[3, 2] = math.nan, -math.inf, 1e30
    directions[4, 0], directions[5, 1], origins[6] = math.nan, math.inf, 50
    near, far = grid.ray_find_near_far(origins, directions, 0, math.inf, backend=target.backend)
    assert (near >= 0).tolist() == [True] + [False] * 6
    for limits in ((near, far), (0.0, 5.0)):
        sampled, *_, totals = grid.ray_sample(
            origins, directions, *limits, 2**40, backend=target.backend
        )
        assert len(sampled) > 0 and not sampled.any() and (totals == len(sampled)).all()

    for limits in ((math.nan, 1), (0, math.nan), (0, math.inf), (2, 1), (-1, 1)):
        assert not grid.ray_sample(origins, directions, *limits, 9, backend=target.backend)[3].any()


@pytest.mark.parametrize(("blocks", "count"), [(0, 8), (1, 0)])
def test_no_blocks_or_no_rays(target, blocks, count):
    grid = inbounds.SparseDenseGrid(3, 8, 1, 4, target.device)
    grid.spatial_init_(torch.zeros(blocks, 3, device=target.device))
    lines = torch.ones(2, count, 3, device=target.device)
    near, far = grid.ray_find_near_far(*lines, 0, 9, backend=target.backend)
    assert near.tolist() == [-1] * count and far.tolist() == [9] * count
    results = grid.ray_sample(*lines, 0, 9, 16, backend=target.backend)
    assert [result.tolist() for result in results] == [[], [], [], [0] * count]


def test_a_ray_that_does_not_move_ends_and_starts_no_earlier_than_its_origin(target):
    grid = scattered(target.device, share=1.0)
    lines = torch.zeros(2, 1, 3, device=target.device)
    near, far = grid.ray_find_near_far(*lines, -0.25, 1e7, backend=target.backend)
    assert (near.item(), far.item()) == (0, 1e7)


def test_empty_space_is_crossed_in_few_steps(target):
    grid = inbounds.SparseDenseGrid(3, 2, 1, 8, target.device)
    grid.engine.insert_keys(torch.tensor([[-400_000, 0, 0], [400_000, 0, 0]], device=target.device))
    origins = torch.tensor([[-3.3e6, 4, 4], [0, 4, 4], [0, 9, 4]], device=target.device)
    directions = torch.tensor([[1.0, 0, 0]] * 3, device=target.device)
    with mock.patch.object(ray_reference, "split", wraps=ray_reference.split) as look:
        near, far = grid.ray_find_near_far(origins, directions, 0, 1e9, backend=target.backend)
    assert near.tolist() == [99_988, 3_199_996, -1] and far.tolist() == [6_500_008, 3_200_008, 1e9]
    assert look.call_count < 2000  # of the 1,600,000 steps


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rays_d": torch.ones(3, 3)}, "`rays_d` has shape"),
        ({"rays_o": torch.ones(2, 2)}, "`rays_o` has shape"),
        ({"rays_far": torch.ones(5)}, "`rays_far` has shape"),
        ({"rays_near": torch.ones(2, device="meta")}, "`rays_near` is on meta"),
        ({"max_samples_per_ray": 0}, "`max_samples_per_ray`"),
    ],
)
def test_wrong_arguments_are_named(change, message):
    arguments = {"rays_o": torch.ones(2, 3), "rays_d": torch.ones(2, 3), "rays_near": 0}
    arguments |= {"rays_far": 1, "max_samples_per_ray": 4}
    with pytest.raises(inbounds.ArgumentError, match=message):
        scattered().ray_sample(**arguments | change)
