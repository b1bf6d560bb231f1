"""The DCNv4 package's import paths, for where that package is not installed."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NoReturn

from inbounds._base.imports import find_after
from inbounds.ops.dcnv4.function import DCNv4Function
from inbounds.ops.dcnv4.module import DCNv4

ORIGIN = "inbounds"
MODULES = {
    "DCNv4": (DCNv4, DCNv4Function),
    "DCNv4.modules": (DCNv4,),
    "DCNv4.modules.dcnv4": (DCNv4, DCNv4Function),
    "DCNv4.functions": (DCNv4Function,),
    "DCNv4.functions.dcnv4_func": (DCNv4Function,),
}


class StandIn:
    """A finder and loader. It gives way to a real package, but not to a mere folder."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in MODULES or ("." in name and not is_stand_in(sys.modules.get("DCNv4"))):
            return None
        found = find_after(self, name, path)
        if found and found.origin and name == "DCNv4":
            return found
        spec = ModuleSpec(name, self, origin=ORIGIN, is_package=True)  # type: ignore[arg-type]
        spec.submodule_search_locations = list((found and found.submodule_search_locations) or ())
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def missing(name: str) -> NoReturn:
            if name.startswith("FlashDeformAttn") or name == "ext":
                raise ImportError(f"inbounds stands in for DCNv4 here, and has no `{name}`.")
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

        members = {member.__name__: member for member in MODULES[module.__name__]}
        vars(module).update(members, __getattr__=missing)

    def remove(self) -> None:
        sys.meta_path.remove(self)
        for name in MODULES:
            if is_stand_in(sys.modules.get(name)):
                del sys.modules[name]


def is_stand_in(module: ModuleType | None) -> bool:
    return getattr(getattr(module, "__spec__", None), "origin", None) == ORIGIN
