"""sparse_grid under the contract."""

import itertools

import torch
from torch.nn import functional

import inbounds
from tests.contract.problems.problem import Problem
from tests.support import assert_close


def _sparse_grid(interpolation, features, dim=3):
    """Each "image" is an island of 2 x 2 x 2 blocks around the origin, stacked along z."""

    def bind(batch, device, backend):
        grid = inbounds.SparseDenseGrid(3, 8 * max(batch, 1), features, dim, device)
        lift = torch.zeros(batch, 1, 3, device=device)
        lift[:, 0, 2] = torch.arange(batch) * 8.0 * dim
        grid.spatial_init_(lift[:, 0] - 1)

        def query(embeddings, x):
            table = embeddings.flatten(0, 1)
            table = table if batch else functional.pad(table, (0, 0, 0, 0, 0, 8))
            x = x + lift[..., 3 - x.shape[2] :].to(x.device)
            arguments = (x.flatten(0, 1), interpolation), {"backend": backend}
            out, _ = torch.func.functional_call(grid, {"embeddings": table}, *arguments)
            return out.unflatten(0, x.shape[:2])

        return query

    def truth(embeddings, x):
        volume = embeddings.view(-1, 2, 2, 2, dim, dim, dim, features)
        volume = volume.permute(0, 1, 4, 2, 5, 3, 6, 7).reshape(-1, *[2 * dim] * 3, features)
        low = x.detach().floor()
        t, low = x - low, low.long() + dim
        steps = (0,) if interpolation == "nearest" else (0, 1)
        valid = ((low >= 0) & (low + steps[-1] < 2 * dim)).all(-1, keepdim=True)
        t = {"nearest": 0 * t, "linear": t, "smooth_step": 3 * t**2 - 2 * t**3}[interpolation]
        out = 0
        for corner in map(torch.tensor, itertools.product(steps, repeat=3)):
            i, j, k = ((low + corner) * valid).unbind(-1)
            weight = torch.where(corner == 1, t, 1 - t).prod(-1, keepdim=True)
            out = out + volume[torch.arange(len(x))[:, None], k, j, i] * weight
        return out * valid

    shapes = {"embeddings": (None, 8, dim**3, features), "x": (None, 21, 3)}
    return Problem(f"sparse_grid-{interpolation}", shapes, bind, truth, 1.5, centre=-0.5)


def _last_block_is_as_it_is_alone():
    points = torch.rand(2000, 3, device="cuda") * 7
    features = torch.randn(512, 16, device="cuda")

    def last_block(blocks):
        grid = inbounds.SparseDenseGrid(3, blocks, 16, 8, "cuda")
        grid.spatial_init_(torch.arange(blocks, device="cuda").view(-1, 1).expand(-1, 3) * -8.0, 0)
        grid.embeddings.data[-1] = features
        out, _ = grid(points, "linear")
        out.square().sum().backward()
        return [out.detach(), grid.embeddings.grad[-1].clone()]

    results = last_block(2**31 // (512 * 16) + 1)
    assert all(result.any() for result in results)
    assert_close(results, last_block(1))


PROBLEMS = [
    _sparse_grid("linear", 5),
    _sparse_grid("smooth_step", 4),
    _sparse_grid("nearest", 1),
]
HUGE = {"blocks": _last_block_is_as_it_is_alone}
