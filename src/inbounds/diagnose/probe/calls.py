"""A call that may launch kernels, in one form whatever kind it is, and a way to run it again."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree

from inbounds._base.strides import extent

OPERATOR, EXTENSION, TRITON, RAW = "operator", "extension", "Triton kernel", "raw kernel"
LARGEST_COPY = 1 << 30
PYTORCH = ("aten", "prim", "prims", "profiler", "c10d", "_c10d_functional")


@dataclass(slots=True)
class Call:
    name: str
    kind: str
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    operator: Any  # the dispatcher's, if that is what this is
    parameters: Sequence[str] = ()  # an operator's are in its schema

    @property
    def foreign(self) -> bool:
        """Not PyTorch's own, so that nothing is known about what it checks or writes."""
        return self.kind != OPERATOR or self.operator.namespace not in PYTORCH

    def invoke(self, replaced: Mapping[int, Tensor] | None = None) -> Any:
        """Run it. `replaced` maps the `id` of a tensor argument to another tensor."""
        if not replaced:
            return self.function(*self.args, **self.kwargs)
        args, kwargs = _pytree.tree_map_only(
            Tensor, lambda tensor: replaced.get(id(tensor), tensor), (self.args, self.kwargs)
        )
        return self.function(*args, **kwargs)

    def tensors(self) -> list[tuple[str, Tensor]]:
        """Each tensor argument, after its role."""
        names = parameters_of(self.operator) if self.operator else self.parameters
        roles = [role_of(names, i) for i in range(len(self.args))]
        roles += [f"argument `{name}`" for name in self.kwargs]
        values = zip(roles, [*self.args, *self.kwargs.values()], strict=True)
        return [(role, tensor) for role, value in values for tensor in tensors_in(value)]


@functools.cache
def parameters_of(operator: Any) -> list[str]:
    return ["input" if a.name == "self" else a.name for a in operator._schema.arguments]


def role_of(names: Sequence[str], position: int) -> str:
    if position < len(names) and not re.fullmatch(r"arg\d+|_\d+", names[position]):
        return f"argument `{names[position]}`"
    return f"argument {position + 1}"


def is_plain(value: object) -> bool:
    """Whether this is a tensor whose elements simply lie in its storage."""
    return (
        isinstance(value, Tensor)
        and type(value).__torch_dispatch__ is Tensor.__torch_dispatch__
        and torch._C._has_storage(value)
        and value.layout == torch.strided
        and not (value.is_meta or value.is_nested or value.is_quantized or value._is_zerotensor())
    )


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)
    elif is_plain(value):
        yield value


def alias(tensor: Tensor) -> Tensor:
    """The same memory, unknown to autograd and writable in any mode."""
    fresh = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    return fresh.set_(
        tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
    )


def flat(tensor: Tensor) -> Tensor:
    """A copy of its elements in one dimension, which can be viewed as bytes."""
    return alias(tensor).clone(memory_format=torch.contiguous_format).view(-1)


def unravel(index: int, shape: Sequence[int]) -> tuple[int, ...]:
    position = []
    for length in reversed(shape):
        index, step = divmod(index, length)
        position.append(step)
    return tuple(reversed(position))


def _span(tensor: Tensor) -> Tensor:
    """The bytes of its extent, as far as its storage has them."""
    everything = torch.empty(0, dtype=torch.uint8, device=tensor.device)
    first, size = tensor.storage_offset(), tensor.element_size()
    return everything.set_(tensor.untyped_storage())[first * size : (first + extent(tensor)) * size]


def fits(tensors: Iterable[Tensor]) -> bool:
    """Whether copying these is affordable. One may be a whole data set, mapped from a file."""
    return sum(extent(tensor) * tensor.element_size() for tensor in tensors) <= LARGEST_COPY


class Snapshot:
    """A copy of some tensors, for undoing whatever a call writes to them."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._spans = [_span(tensor) for tensor in tensors]
        self._copies = [span.clone() for span in self._spans]

    def written(self) -> list[int]:
        return [i for i, span in enumerate(self._spans) if not span.equal(self._copies[i])]

    def restore(self) -> None:
        for i in self.written():  # the others may be read-only
            self._spans[i].copy_(self._copies[i])
