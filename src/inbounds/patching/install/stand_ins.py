"""Standing in for a package that is not installed."""

import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from fnmatch import fnmatchcase
from functools import partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from inbounds._base.imports import Finder
from inbounds.patching.install import redirect
from inbounds.patching.install.counts import counting
from inbounds.patching.rows import ModuleRoute, resolve

ORIGIN = "inbounds"


def install(route: ModuleRoute, changes: ExitStack) -> Callable[[], None]:
    """Answer imports of the route's modules. Returns a way to stop."""
    stand_in = _StandIn(route, changes)
    stand_in.insert()
    changes.callback(stand_in.forget_modules)
    return stand_in.remove


def is_stand_in(name: str) -> bool:
    """Whether the module of that name has been imported, and is one of ours."""
    return getattr(getattr(sys.modules.get(name), "__spec__", None), "origin", None) == ORIGIN


def _metadata() -> ModuleType:
    """Imported late, because `importlib.metadata` is slow to load."""
    return importlib.import_module("inbounds.patching.install.metadata")


class _StandIn(Finder):
    """A finder and loader. It gives way to a real package, but not to a mere folder."""

    def __init__(self, route: ModuleRoute, changes: ExitStack) -> None:
        self.route, self.changes = route, changes

    def wants(self, name: str) -> bool:
        target = self.route.target
        return name in self.route.modules and (name == target or is_stand_in(target))

    def choose(self, name: str, found: ModuleSpec | None) -> ModuleSpec | None:
        origin = found.origin if found and name == self.route.target else None
        if origin and not self.route.is_unbuilt(Path(origin).parent):
            return found
        spec = ModuleSpec(name, self, origin=ORIGIN, is_package=True)  # type: ignore[arg-type]
        spec.submodule_search_locations = list((found and found.submodule_search_locations) or ())
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        route = self.route

        def missing(name: str) -> ModuleType:
            if f"{module.__name__}.{name}" in route.modules:  # upstream has imported these itself
                return importlib.import_module(f"{module.__name__}.{name}")
            if any(fnmatchcase(name, pattern) for pattern in route.lacks):
                raise ImportError(
                    f"inbounds stands in for {route.target} here, and has no `{name}`."
                )
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

        members = {name: resolve(ours) for name, ours in route.modules[module.__name__].items()}
        vars(module).update(members, __getattr__=missing)
        for function in map(resolve, route.counted):
            if self.active and not redirect.is_redirected(function):
                redirect.code(function, partial(counting, route.name), self.changes)
        if self.active and route.version and module.__name__ == route.target:
            _metadata().tell_pkg_resources(route.target, route.version, self.changes)

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        """`importlib.metadata` asks every finder. We answer only to our name, once imported."""
        name, version = self.route.target, self.route.version
        is_asked_for = (getattr(context, "name", None) or "").lower() == name.lower()
        if self.active and version and is_asked_for and is_stand_in(name):
            yield _metadata().Distribution(name, version)

    def forget_modules(self) -> None:
        for name in filter(is_stand_in, self.route.modules):
            del sys.modules[name]
        # The import of an extension module, such as `package._C`, bound it in the real package.
        package, _, child = self.route.target.rpartition(".")
        bound = getattr(sys.modules.get(package), "__dict__", {})
        if getattr(bound.get(child), "__loader__", None) is self:
            del bound[child]
