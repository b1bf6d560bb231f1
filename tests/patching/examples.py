"""For each row of the table of routes, by its target: a call that the row must take."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
import torchvision

import inbounds
from tests.patching import libraries
from tests.patching.helpers import sample


class Example(NamedTuple):
    call: Callable  # takes a device, and makes one call as upstream's users do
    label: str  # what `Patch.patched` shows
    files: Mapping[str, str] = {}  # a small imitation of the library, if it is not installed here


def deform_conv2d(device):
    x, offset = torch.ones(1, 1, 3, 3, device=device), torch.zeros(1, 18, 1, 1, device=device)
    return torchvision.ops.deform_conv2d(x, offset, x)


def dcnv4_function(device):
    value, offsets = torch.ones(1, 2, 2, 4, device=device), torch.ones(1, 2, 2, 32, device=device)
    function = importlib.import_module("DCNv4").DCNv4Function
    return function.apply(value, offsets, 3, 3, *[1] * 7, 4, 1.0, 256, 0)


def dcnv4_layer(device):
    layer = importlib.import_module("DCNv4").DCNv4(channels=16, group=1).to(device)
    return layer(torch.ones(1, 4, 16, device=device))


def ash_query(device):
    grid = importlib.import_module("ash.grid").SparseDenseGrid()
    return grid.query(torch.ones(1, 3, device=device))


def ash_interpolation(device):
    grid = inbounds.SparseDenseGrid(3, 1, 1, 2, device)
    rows, cells, offsets, found = grid.query(torch.ones(1, 3, device=device))
    tables = grid.lut_grid_nb2grid_idx, grid.lut_cell_nb2cell_idx, grid.lut_cell_nb2grid_nb
    function = importlib.import_module("ash.grid_query").SparseDenseGridQuery
    return function.apply(grid.embeddings, offsets, rows, cells, found, *tables, 2)


def ash_grid(device):
    grid = importlib.import_module("ash").SparseDenseGrid(3, 1, 1, 2, device)
    return grid(torch.ones(1, 3, device=device))


DCNV4 = {
    "DCNv4/__init__.py": "from .functions.dcnv4_func import DCNv4Function",
    "DCNv4/functions/dcnv4_func.py": """
import torch
class DCNv4Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx, *arguments): return "theirs"
""",
}
ASH = {
    "ash/__init__.py": "",
    "ash/grid_query.py": """
import torch
class SparseDenseGridQuery(torch.autograd.Function):
    @staticmethod
    def forward(ctx, *arguments): return "theirs"
""",
    "ash/grid.py": """
class Engine:
    def find(self, blocks): return blocks, blocks.new_ones(len(blocks)).bool()
class SparseDenseGrid:
    grid_dim, engine = 8, Engine()
    def _linearize_cell_coords(self, cells): return cells
    def query(self, x): return "theirs"
""",
}

EXAMPLES = {
    "torch.nn.functional:grid_sample": Example(sample, "torch.nn.functional.grid_sample"),
    "torchvision.ops.deform_conv:deform_conv2d": Example(
        deform_conv2d, "torchvision.ops.deform_conv.deform_conv2d"
    ),
    "DCNv4.functions.dcnv4_func:DCNv4Function.apply": Example(
        dcnv4_function, "DCNv4.DCNv4Function.apply", DCNV4
    ),
    "DCNv4": Example(dcnv4_layer, "DCNv4 (stand-in)"),
    "ash.grid:SparseDenseGrid.query": Example(ash_query, "ash.SparseDenseGrid.query", ASH),
    "ash.grid_query:SparseDenseGridQuery.apply": Example(
        ash_interpolation, "ash.SparseDenseGridQuery.apply", ASH
    ),
    "ash": Example(ash_grid, "ash (stand-in)"),
}


def _calling(target, arguments):
    def call(device):
        return pkgutil.resolve_name(target)(*arguments(device))

    return call


for _target, (_arguments, _files) in libraries.ENTRY_POINTS.items():
    _label = _target.replace(":", ".").replace("functions.flash_deform_attn_func.", "")
    EXAMPLES[_target] = Example(_calling(_target, _arguments), _label, _files)

for _module, _function, _files in (
    ("DCNv3", "dcnv3_forward", {}),
    ("MultiScaleDeformableAttention", "ms_deform_attn_forward", {}),
    ("groundingdino._C", "ms_deform_attn_forward", {"groundingdino/__init__.py": ""}),
):
    _call = EXAMPLES[f"{_module}:{_function}"].call
    EXAMPLES[_module] = Example(_call, f"{_module} (stand-in)", _files)
