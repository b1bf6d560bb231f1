"""Find the tensors among a call's arguments, and tell which of them have memory."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from inbounds._compat.probe import private


def _storage_can_be_had(tensor: Tensor) -> bool:
    try:
        tensor.untyped_storage()
    except RuntimeError:
        return False
    return True


def _storage_has_no_address(tensor: Tensor) -> bool:
    storage = tensor.untyped_storage()
    try:
        return storage.nbytes() > 0 and storage.data_ptr() == 0
    except RuntimeError:
        return True


def _covers_only_a_part(tensor: Tensor) -> bool:
    return tensor.numel() * tensor.element_size() < tensor.untyped_storage().nbytes()


def _map_builtin_containers(kind: type, function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, dict):
        return {key: _map_builtin_containers(kind, function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_map_builtin_containers(kind, function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def _tensors_in_builtin_containers(value: Any) -> list[Tensor]:
    tensors: list[Tensor] = []
    _map_builtin_containers(Tensor, tensors.append, value)
    return tensors


# Sparse tensors, and the wrappers of `torch.func`, have no storage.
has_storage: Callable[[Tensor], bool] = private("torch._C:_has_storage", _storage_can_be_had)
# Forward-mode autograd passes zeros that have a storage, but no memory behind it.
is_symbolic_zero: Callable[[Tensor], bool] = private(
    "torch:Tensor._is_zerotensor", _storage_has_no_address
)
# Asking a view for its `grad_fn` makes autograd rebuild that, and raises for some.
is_view: Callable[[Tensor], bool] = private("torch:Tensor._is_view", _covers_only_a_part)
# Of a sparse COO tensor, without the copy that coalescing it would make.
sparse_values: Callable[[Tensor], Tensor] = private(
    "torch:Tensor._values", lambda tensor: tensor.coalesce().values()
)

_map_only = private("torch.utils._pytree:tree_map_only", _map_builtin_containers)
_leaves = private("torch.utils._pytree:tree_leaves", _tensors_in_builtin_containers)


def map_tensors(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    """A copy of nested containers, with `function` applied to each tensor."""
    return _map_only(Tensor, function, value)


def nested_tensors(value: Any) -> list[Tensor]:
    """Every tensor in nested containers."""
    return [leaf for leaf in _leaves(value) if isinstance(leaf, Tensor)]
