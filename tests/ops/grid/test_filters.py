import pytest
import torch
from torch.nn import functional

import inbounds
from inbounds.ops.sparse_grid import filters
from tests.ops.grid.scenes import dense, scattered
from tests.support import DEVICES


def dense_convolution(grid, weights):
    volume, read_back = dense(grid, grid.embeddings.detach().double())
    kernel = weights.double().movedim(3, 0).unsqueeze(1)
    out = functional.conv3d(volume.movedim(3, 0), kernel, padding="same", groups=len(kernel))
    return read_back(out.movedim(0, 3)).float()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dim", "size"), [(4, 1), (4, 3), (2, 7), (1, 3)])
def test_convolution(device, dim, size, monkeypatch):
    monkeypatch.setattr(filters, "CHUNK_ELEMENTS", 20_000)
    grid, weights = scattered(device, dim), torch.randn(size, size, size, 2, device=device) / size
    grid.embeddings.data[-1] = torch.nan  # a free row
    out = grid.convolution(grid.embeddings, weights)
    want = dense_convolution(grid, weights)
    torch.testing.assert_close(out[grid.engine.items()[1]], want, rtol=1e-5, atol=1e-5)
    assert not out[-1].any()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("size", "sigma"), [(7, 0.1), (7, 1), (3, 2.5)])
def test_gaussian_filter(device, size, sigma):
    grid = scattered(device)
    line = torch.special.ndtr(torch.linspace(-sigma, sigma, size + 1, dtype=torch.float64)).diff()
    window = torch.einsum("z,y,x,c->zyxc", *[line / line.sum()] * 3, line.new_ones(2))
    want = dense_convolution(grid, window.to(device))
    grid.gaussian_filter_(size, sigma)
    torch.testing.assert_close(grid.embeddings[grid.engine.items()[1]], want)


def test_an_empty_grid_becomes_zero():
    grid = inbounds.SparseDenseGrid(3, 2, 1, 2)
    torch.nn.init.ones_(grid.embeddings)
    grid.gaussian_filter_(3, 1.0)
    assert not grid.embeddings.any()


@pytest.mark.parametrize(
    ("size", "sigma", "name"), [(4, 1, "size"), (-1, 1, "size"), (3, 0, "sigma")]
)
def test_a_wrong_window_changes_nothing(size, sigma, name):
    grid = scattered()
    with pytest.raises(inbounds.ArgumentError, match=f"`{name}` is"):
        grid.gaussian_filter_(size, sigma)
    assert grid.embeddings.equal(scattered().embeddings)
