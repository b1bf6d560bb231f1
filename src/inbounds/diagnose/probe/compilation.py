"""Learn what the script gives to `torch.compile`, and turn each such region on or off."""

import functools
import inspect
import sys
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import nn

from inbounds.diagnose.model.events import Event, RegionMet
from inbounds.diagnose.model.findings import Site
from inbounds.diagnose.model.plan import Region
from inbounds.diagnose.probe import places


def watch(
    compiled: Collection[Region] | None, emit: Callable[[Event], None], on_use: Callable[[], None]
) -> None:
    """`compiled` has the regions to leave on. None is all of them."""
    compile = torch.compile
    met: set[Region] = set()

    @functools.wraps(compile)
    def compiling(model: Any = None, **options: Any) -> Any:
        if model is None:
            return functools.partial(compiling, **options)
        on_use()
        site = _caller()
        if options.get("disable") or site is None:
            return compile(model, **options)

        region = Region(_name(model), site.file, site.line)
        if region not in met:
            met.add(region)
            emit(RegionMet(region, site, _definition(model)))
        if compiled is None or region in compiled:
            return compile(model, **options)
        # A compiled module's wrapper shows in its attributes, and in its checkpoints' keys.
        return torch.compiler.disable(model) if isinstance(model, nn.Module) else model

    torch.compile = compiling


def _caller() -> Site | None:
    """None where PyTorch compiles for ends of its own, as it does in `torch.cond`."""
    for frame in places.frames(sys._getframe(2)):
        module = str(frame.f_globals.get("__name__"))
        if module == "torch.nn.modules.module" or module == __name__:  # `Module.compile`
            continue
        code = frame.f_code
        line = (code.co_filename, frame.f_lineno, code.co_name)
        return None if module.startswith("torch.") else places.site_of(line)
    return None


def _module_of(model: Any) -> nn.Module | None:
    if isinstance(model, nn.Module):
        return model
    owner = getattr(model, "__self__", None)
    is_its_call = isinstance(owner, nn.Module) and model.__name__.startswith("_")
    return owner if is_its_call else None


def _name(model: Any) -> str:
    if (module := _module_of(model)) is not None:
        return type(module).__name__
    return getattr(model, "__qualname__", type(model).__name__)


def _definition(model: Any) -> Site | None:
    module = _module_of(model)
    code = getattr(inspect.unwrap(model if module is None else module.forward), "__code__", None)
    if code is None or not places.is_users(code.co_filename):
        return None
    return places.site_of((code.co_filename, code.co_firstlineno, code.co_name))
