"""What `marching_cubes` returns: Open3D's geometry, or the same fields without Open3D."""

import importlib
import importlib.util
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from torch import Tensor


class DotDict(dict[str, Any]):
    """A dictionary whose items are also attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"There is no item {name!r}, only {list(self)}.")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __delattr__(self, name: str) -> None:
        del self[name]


class PlainShape(DotDict):
    """Has `vertex` and `triangle`, or `point`, as Open3D's do. Their fields are CPU tensors."""

    def to_legacy(self) -> NoReturn:
        raise ImportError("`to_legacy` needs Open3D. Install it with `pip install open3d`.")


def shape(
    positions: Tensor,
    triangles: Tensor | None,
    functions: Mapping[str, Callable[[Tensor], Tensor] | None],
) -> Any:
    """A mesh, or a point cloud if there are no triangles. Each function gives one more field."""
    fields = {"positions": positions}
    fields |= {name: function(positions) for name, function in functions.items() if function}
    parts = {"point": fields}
    if triangles is not None:
        parts = {"vertex": fields, "triangle": {"indices": triangles}}

    result: Any = PlainShape({part: DotDict() for part in parts})
    has_open3d = importlib.util.find_spec("open3d") is not None
    if has_open3d:
        geometry = importlib.import_module("open3d").t.geometry
        result = geometry.PointCloud() if triangles is None else geometry.TriangleMesh()
    for part, tensors in parts.items():
        for name, tensor in tensors.items():
            on_host = tensor.detach().cpu()
            getattr(result, part)[name] = on_host.numpy() if has_open3d else on_host
    return result
