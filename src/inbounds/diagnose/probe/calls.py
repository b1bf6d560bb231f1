"""A call that may launch kernels, in one form whatever kind it is."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from inbounds._compat import operator_schemas, tensor_state
from inbounds.diagnose.probe.tensors import tensors_in

_SHAPES_ONLY = re.compile(
    r"aten::(\w+_like|new_\w+|resize_\w*|set_|record_stream|is_(pinned|same_size|set_to)"
    r"|_has_compatible_shallow_copy_type)"
)


@dataclass(slots=True)
class Call:
    name: str
    kind: str  # as in `CallInfo`
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    operator: Any = None  # the dispatcher's, if that is what this is
    parameters: Sequence[str] = ()  # an operator's are in its schema

    @property
    def is_third_party(self) -> bool:
        """Not PyTorch's own, so that nothing is known about what it validates or writes."""
        return self.operator is None or is_third_party(self.operator)

    @property
    def uses_values(self) -> bool:
        """False if it wants no more than the shapes of its tensors, as `zeros_like` does."""
        return self.is_third_party or not _SHAPES_ONLY.fullmatch(self.name)

    def invoke(self, replaced: Mapping[int, Tensor] | None = None) -> Any:
        """Make the call. `replaced` maps the `id` of a tensor argument to another tensor."""
        if not replaced:
            return self.function(*self.args, **self.kwargs)
        args, kwargs = tensor_state.map_tensors(
            lambda tensor: replaced.get(id(tensor), tensor), (self.args, self.kwargs)
        )
        return self.function(*args, **kwargs)

    def tensors(self) -> list[tuple[str, Tensor]]:
        """The role and the tensor, for each tensor argument."""
        names = parameter_names(self.operator) if self.operator else self.parameters
        roles = [_role(names, position) for position in range(len(self.args))]
        roles += [f"argument `{name}`" for name in self.kwargs]
        values = zip(roles, [*self.args, *self.kwargs.values()], strict=True)
        return [(role, tensor) for role, value in values for tensor in tensors_in(value)]


def is_third_party(operator: Any) -> bool:
    return operator.namespace not in operator_schemas.PYTORCH_NAMESPACES


@functools.cache
def operator_name(operator: Any) -> str:
    """Without the overload's."""
    return operator.name().split(".")[0]


@functools.cache
def parameter_names(operator: Any) -> list[str]:
    """As Python's functions have them."""
    names = (parameter.name for parameter in operator_schemas.parameters(operator))
    return ["input" if name == "self" else name for name in names]


def _role(names: Sequence[str], position: int) -> str:
    """Generated names, such as `arg0` and `_0`, say less than a position does."""
    if position < len(names) and not re.fullmatch(r"arg\d+|_\d+", names[position]):
        return f"argument `{names[position]}`"
    return f"argument {position + 1}"


def results_of(result: Any) -> list[tuple[str, Tensor]]:
    """The role and the tensor, for each tensor that a call returned."""
    tensors = list(tensors_in(result))
    if len(tensors) == 1:
        return [("the call's result", tensors[0])]
    return [(f"result {i + 1} of the call", tensor) for i, tensor in enumerate(tensors)]
