"""The three kinds of row in the table of routes. A row is data: `install` puts it to work."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Literal

# A function or class, or where to import it from when it is needed: "module:Class.method".
Reference = str | Callable[..., Any]


def resolve(reference: Reference) -> Callable[..., Any]:
    return pkgutil.resolve_name(reference) if isinstance(reference, str) else reference


@dataclass(frozen=True, eq=False)
class AtenRoute:
    """An operator of PyTorch's dispatcher. Calls from C++, autograd and TorchScript are reached.

    Autograd and autocast have done their work by then, so a backward operator is a row of its own.

    Args:
        name: what `patch(only=, skip=)` and `Patch.calls` call the route. Rows may share a name.
        target: the operator, with its overload if it is not the default: "aten::median.dim".
        ours: takes the operator's arguments. As in any Python kernel, those at the end are left
            out if they have their default values. If it calls the operator, that is the original.
        when: takes the same arguments, and says whether the call is ours. None takes every call.
        dispatch_key: the backend whose kernel is replaced.
        library: the module whose import defines the operator.
        optional: if there is no such operator, do nothing. Otherwise that is an error.
        only_deterministic: take calls only while PyTorch's deterministic flag is on.
        without_triton: what runs where Triton does not work. With "cpu", the tensors are copied
            to the host for PyTorch's kernel there.
        only_checks: `ours` only checks the arguments, and the original then runs.
    """

    name: str
    target: str
    _: KW_ONLY
    ours: Reference
    when: Reference | None = None
    dispatch_key: str = "CUDA"
    library: str = "torch"
    optional: bool = False
    only_deterministic: bool = False
    without_triton: Literal["ours", "original", "cpu"] = "ours"
    only_checks: bool = False


@dataclass(frozen=True, eq=False)
class FunctionRoute:
    """A function or method of another library, which is routed once that library is imported.

    Args:
        name: as for `AtenRoute`.
        target: "module:function" or "module:Class.method".
        ours: has the target's parameters, and perhaps keyword-only ones of its own.
        when: takes the same arguments, and says whether the call is ours. A call that fx or an
            exporter is recording never is. None takes every call, even those.
        label: what `Patch.patched` shows, if not the target.
        optional: if the target is missing or has other parameters, leave it alone. Otherwise that
            is an error.
        only_deterministic: as for `AtenRoute`. It needs a `when`.
    """

    name: str
    target: str
    _: KW_ONLY
    ours: Reference
    when: Reference | None = None
    label: str | None = None
    optional: bool = False
    only_deterministic: bool = False


@dataclass(frozen=True, eq=False)
class ModuleRoute:
    """A stand-in for a package or an extension module. It gives way to one that is installed.

    Args:
        name: as for `AtenRoute`.
        target: the name that users import.
        modules: what it and each of its submodules hold, by module and then by attribute.
        lacks: patterns of upstream's names that we do not have. Using one gives an error that
            says so.
        counted: our functions whose calls count as the route's, once the stand-in is imported.
        version: what the packaging tools then report, for code that asks them.
        is_unbuilt: takes the folder of a package that was found, and says whether that is only
            upstream's source, with nothing compiled. The stand-in then does not give way.
    """

    name: str
    target: str
    _: KW_ONLY
    modules: Mapping[str, Mapping[str, Reference]]
    lacks: tuple[str, ...] = ()
    counted: tuple[Reference, ...] = ()
    version: str | None = None
    is_unbuilt: Callable[[Path], bool] = lambda folder: False


Route = AtenRoute | FunctionRoute | ModuleRoute
