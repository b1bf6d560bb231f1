"""Give a loaded model the buffers that its checkpoint does not hold."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from inbounds._base.errors import ArgumentError
from inbounds._compat import module_state


def restore_buffers(model: nn.Module, build: Callable[[], nn.Module]) -> list[str]:
    """Copy every non-persistent buffer from a newly built model, and return their names.

    The new model's parameters are dropped as they are made, so it takes little memory. For that
    while, so are those of any module that another thread builds. The CPU's random generator is left
    as it was. A buffer of random values gets new ones, not those that it was trained with.

    Args:
        model: the loaded model, on any device. It is changed in place, and keeps its dtypes.
        build: makes a model of the same kind, as ``lambda: type(model)(model.config)`` does.

    Raises:
        ArgumentError: if the new model has no values of the right shape for one of them. No buffer
            is changed then.
    """
    unsaved = {
        f"{path}.{name}".removeprefix("."): buffer
        for path, module in model.named_modules()
        for name, buffer in module_state.buffers(module).items()
        if buffer is not None and name in module_state.non_persistent_buffers(module)
    }
    hook: Callable[..., Any] = _without_values  # PyTorch's annotation allows it no result
    with register_module_parameter_registration_hook(hook), torch.random.fork_rng([]):
        fresh = dict(build().named_buffers(remove_duplicate=False))

    for name, buffer in unsaved.items():
        _check(name, buffer, fresh.get(name))
    with torch.no_grad():
        for name, buffer in unsaved.items():
            # An expanded buffer shows one element many times, and it can be written only once.
            once = tuple(slice(None if stride else 1) for stride in buffer.stride())
            buffer[once].copy_(fresh[name][once])
    return list(unsaved)


def _without_values(module: nn.Module, name: str, parameter: nn.Parameter) -> nn.Parameter:
    if parameter.is_meta or nn.parameter.is_lazy(parameter):
        return parameter
    return nn.Parameter(parameter.to("meta"), parameter.requires_grad)


def _check(name: str, buffer: Tensor, source: Tensor | None) -> None:
    if buffer.is_meta:
        raise ArgumentError(
            f"`model` has `{name}` on the meta device, with no memory to write to. Load it first."
        )
    if source is None or source.shape != buffer.shape:
        raise ArgumentError(
            f"`build` made a model with no buffer `{name}` of shape {tuple(buffer.shape)}. "
            "Build it with the same settings as `model`."
        )
    if source.is_meta:
        raise ArgumentError(
            f"`build` gave `{name}` no values: it is made on the meta device, or from a parameter. "
            "Compute it yourself after loading."
        )
