"""One step from an object to the things that it holds."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from types import SimpleNamespace

from torch import nn

from inbounds._compat import module_state


def members(module: nn.Module) -> Iterator[tuple[str, object, str]]:
    """Each member's name, value and role."""
    for name, parameter in module_state.parameters(module).items():
        yield name, parameter, "parameter"

    unsaved = module_state.non_persistent_buffers(module)
    for name, buffer in module_state.buffers(module).items():
        yield name, buffer, "unsaved buffer" if name in unsaved else "buffer"

    recomputed = module_state.recomputed_attributes(module)
    for name, value in (*vars(module).items(), *module_state.submodules(module).items()):
        if name not in module_state.BOOKKEEPING and name not in recomputed:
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
