"""Act on a module as soon as it has been imported. This file needs only the standard library."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def find_after(finder: Any, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    """What the finders behind this one would find."""
    others = sys.meta_path[sys.meta_path.index(finder) + 1 :]
    return next(filter(None, (other.find_spec(name, path) for other in others)), None)


class _Hook:
    """A finder that lets the others find one module, and wraps its loader."""

    def __init__(self, name: str, action: Callable[[ModuleType], object]) -> None:
        self.name, self.action = name, action

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = find_after(self, name, path) if name == self.name else None
        if spec and spec.loader is not None:
            spec.loader = _Loader(spec.loader, self.action)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any, action: Callable[[ModuleType], object]) -> None:
        self.loader, self.action = loader, action

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        self.action(module)


def when_imported(name: str, action: Callable[[ModuleType], object]) -> Callable[[], None]:
    """Call `action(module)` now, or else after the module's import. Returns a way to cancel."""
    if (module := sys.modules.get(name)) is not None:
        action(module)
        return lambda: None
    hook = _Hook(name, action)
    sys.meta_path.insert(0, hook)
    return lambda: sys.meta_path.remove(hook) if hook in sys.meta_path else None
