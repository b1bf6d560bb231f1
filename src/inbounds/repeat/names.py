"""Names for the tensors that a model holds, takes and returns."""

import dataclasses
import numbers
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor, nn

DEEPEST = 4  # levels of containers


class Models:
    """The outermost modules that the script has called."""

    def __init__(self) -> None:
        self._names: weakref.WeakKeyDictionary[nn.Module, str] = weakref.WeakKeyDictionary()
        self._counts: Counter[str] = Counter()

    def __contains__(self, model: nn.Module) -> bool:
        return model in self._names

    def name(self, model: nn.Module) -> str:
        if model not in self._names:
            kind = type(_unwrapped(model)).__name__
            self._counts[kind] += 1
            self._names[model] = kind if self._counts[kind] == 1 else f"{kind}#{self._counts[kind]}"
        return self._names[model]

    def parameters(self, model: nn.Module) -> dict[str, Tensor]:
        return dict(_unwrapped(model).named_parameters(self.name(model)))

    def buffers(self, model: nn.Module) -> dict[str, Tensor]:
        return dict(_unwrapped(model).named_buffers(self.name(model)))

    def gradients(self) -> dict[str, Tensor]:
        weights = (item for model in list(self._names) for item in self.parameters(model).items())
        return {name: weight.grad for name, weight in weights if weight.grad is not None}

    def names_by_id(self) -> dict[int, str]:
        models = reversed(list(self._names))  # so that the first to hold a parameter names it
        return {id(p): name for model in models for name, p in self.parameters(model).items()}


def _unwrapped(model: nn.Module) -> nn.Module:
    """Inside `torch.compile` and the parallel wrappers."""
    wrappers = ("OptimizedModule", "DistributedDataParallel", "DataParallel")
    return _unwrapped(next(model.children())) if type(model).__name__ in wrappers else model


def tensors_in(value: object, name: str, depth: int = 0) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        parts = value.unbind() if value.is_nested else None
        yield from [(name, value)] if parts is None else tensors_in(parts, name)
    elif depth >= DEEPEST:
        return
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from tensors_in(item, f"{name}[{key!r}]", depth + 1)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from tensors_in(item, f"{name}[{index}]", depth + 1)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        for field in dataclasses.fields(value):
            yield from tensors_in(getattr(value, field.name), f"{name}.{field.name}", depth + 1)
    elif hasattr(type(value), "to_dict") and hasattr(type(value), "to"):  # a graph's batch
        yield from tensors_in(value.to_dict(), name, depth + 1)  # type: ignore[attr-defined]


def results_in(output: object, name: str) -> dict[str, Tensor]:
    """A model's output must be compared, even if it is numbers or an object of the user's class."""
    return dict(tensors_in(output, name)) or dict(tensors_in(_as_containers(output), name))


def _as_containers(value: object, depth: int = 0) -> object:
    if isinstance(value, Tensor) or depth > DEEPEST:
        return value
    if isinstance(value, numbers.Number | str | np.ndarray | np.generic):
        array = np.asarray(value)
        data = b"" if array.dtype.hasobject else array.tobytes()
        return torch.from_numpy(np.frombuffer(data, np.uint8).copy())
    if isinstance(value, list | tuple):
        return [_as_containers(item, depth + 1) for item in value]
    members = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
    return {key: _as_containers(item, depth + 1) for key, item in members.items()}
