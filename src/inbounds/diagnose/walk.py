"""One step from an object to the things that it holds."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from types import SimpleNamespace

from torch import nn

_BOOKKEEPING = frozenset(vars(nn.Module()))


def members(module: nn.Module) -> Iterator[tuple[str, object, str]]:
    """Each member's name, value and role."""
    for name, parameter in module._parameters.items():
        yield name, parameter, "parameter"
    for name, buffer in module._buffers.items():
        unsaved = name in module._non_persistent_buffers_set
        yield name, buffer, "unsaved buffer" if unsaved else "buffer"
    # weight_norm, spectral_norm and pruning recompute an attribute before every call.
    hooks = module._forward_pre_hooks.values()
    recomputed = {getattr(hook, key, None) for hook in hooks for key in ("name", "_tensor_name")}
    for name, value in (*vars(module).items(), *module._modules.items()):
        if name not in _BOOKKEEPING and name not in recomputed:
            yield name, value, "attribute"


def contents(value: object) -> list[tuple[str, object]]:
    """What a container holds, each with the text that selects it."""
    if isinstance(value, Mapping):
        return [(f"[{key!r}]", item) for key, item in value.items()]
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return [(f".{name}", item) for name, item in zip(value._fields, value, strict=True)]
    if isinstance(value, list | tuple | deque):
        return [(f"[{index}]", item) for index, item in enumerate(value)]
    if isinstance(value, set | frozenset):
        return [("{...}", item) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(f".{f.name}", getattr(value, f.name, None)) for f in dataclasses.fields(value)]
    if isinstance(value, SimpleNamespace):
        return [(f".{name}", item) for name, item in vars(value).items()]
    return []
