"""What an operator of the dispatcher says about itself."""

from typing import Any, NamedTuple

from inbounds._compat.probe import private

# An operator in one of the private ones would, if it were renamed, be examined as an extension's.
PYTORCH_NAMESPACES = ("aten", "prim", "prims", "profiler", "c10d", "_c10d_functional")
# These wait for other processes.
COLLECTIVE_NAMESPACES = (
    "c10d",
    "c10d_functional",
    "_c10d_functional",
    "_c10d_functional_autograd",
    "_dtensor",
    "symm_mem",
)
# What `Tensor.to` comes down to. Under another name, a moved tensor counts as made by the move.
TO_COPY = "aten::_to_copy"
# All that is seen of `torch.tensor` and `torch.from_numpy`. It passes for a view of its result.
FROM_DATA = "aten::lift_fresh"
# What `Tensor.item` comes down to, and the two calls of a gradient scaler.
ITEM = "aten::_local_scalar_dense"
UNSCALE = "aten::_amp_foreach_non_finite_check_and_unscale_"
UPDATE_SCALE = "aten::_amp_update_scale_"

_HAS_SCHEMA = private("torch:ops.aten.add.Tensor._schema.arguments") is not None


class Parameter(NamedTuple):
    name: str
    takes_tensors: bool
    is_output: bool = False  # as `out=` is
    is_written: bool = False


def parameters(operator: Any) -> list[Parameter]:
    """Empty if the schema cannot be read, so that arguments are known by their positions."""
    if not _HAS_SCHEMA:
        return []
    return [
        Parameter(
            argument.name,
            takes_tensors="Tensor" in str(argument.type),
            is_output=argument.is_out,
            is_written=argument.alias_info is not None and argument.alias_info.is_write,
        )
        for argument in operator._schema.arguments
    ]
