"""One of each public module, with the inputs that it is called on."""

import torch

import inbounds


def _points():
    return torch.rand(40, 3) * 1.6 - 0.8


def _filled(grid):
    grid.spatial_init_(_points(), bidirectional=True)
    return grid


# For each name: how to build it, and how to draw its inputs.
MODULES = {
    "DeformConv2d": (
        lambda: inbounds.DeformConv2d(2, 3, 3, padding=1),
        lambda: (torch.randn(1, 2, 4, 4), torch.randn(1, 18, 4, 4)),
    ),
    "DCNv4": (
        lambda: inbounds.DCNv4(8, group=2, dw_kernel_size=3, center_feature_scale=True),
        lambda: (torch.randn(1, 16, 8),),
    ),
    "SparseDenseGrid": (
        lambda: _filled(inbounds.SparseDenseGrid(3, 64, 2, 2)),
        lambda: (_points(),),
    ),
    "UnBoundedSparseDenseGrid": (
        lambda: _filled(inbounds.UnBoundedSparseDenseGrid(3, 64, 2, 2, cell_size=0.5)),
        lambda: (_points(),),
    ),
    "BoundedSparseDenseGrid": (
        lambda: _filled(inbounds.BoundedSparseDenseGrid(3, 27, 2, 2, sparse_grid_dim=3)),
        lambda: (_points(),),
    ),
}


class EveryOperator(torch.nn.Module):
    """Exported, its graph names each registered forward op."""

    def __init__(self):
        super().__init__()
        self.grid = _filled(inbounds.SparseDenseGrid(3, 64, 2, 2))
        torch.nn.init.normal_(self.grid.embeddings)

    def forward(self, image, shifts, weight, points):
        grid = shifts[:, :2].permute(0, 2, 3, 1)
        rows = shifts.repeat(1, 2, 1, 1).permute(0, 2, 3, 1)
        return (
            inbounds.grid_sample(image, grid, align_corners=False, backend="triton"),
            inbounds.deform_conv2d(image, shifts, weight, padding=1, backend="triton"),
            inbounds.dcnv4(image.permute(0, 2, 3, 1), rows, groups=1, backend="triton"),
            self.grid(points, backend="triton")[0],
        )
