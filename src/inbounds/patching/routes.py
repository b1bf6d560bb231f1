"""The table of routes: what the switch replaces, with what, and for which calls.

`rows.py` explains the columns. Our own code is named in strings, so that the table can be read
without importing torch. A new row needs an entry in `tests/patching/examples.py`.
"""

from inbounds.patching.ash.routes import ASH
from inbounds.patching.family.routes import FAMILY
from inbounds.patching.repeatable import REPEATABLE
from inbounds.patching.rows import FunctionRoute, Route

ROUTES: tuple[Route, ...] = (
    FunctionRoute(
        "grid_sample",
        "torch.nn.functional:grid_sample",
        ours="inbounds.ops.grid_sample:grid_sample",
        when="inbounds.patching.conditions:on_cuda_or_in_half",
    ),
    FunctionRoute(
        "deform_conv2d",
        "torchvision.ops.deform_conv:deform_conv2d",
        ours="inbounds.ops.deform_conv2d:deform_conv2d",
        when="inbounds.patching.conditions:on_cuda",
    ),
    *ASH,
    *FAMILY,
    *REPEATABLE,
)
