"""Act on a module as soon as it has been imported. This file needs only the standard library."""

import importlib
import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


class Finder:
    """An entry of `sys.meta_path`, which can be taken out whatever others have done to that list.

    Test runners and notebooks save the list and restore it. So a finder may be gone before it is
    removed, or come back afterwards, and then it finds nothing.
    """

    active = False

    def insert(self) -> None:
        self.active = True
        sys.meta_path.insert(0, self)

    def remove(self) -> None:
        self.active = False
        while self in (sys.meta_path or ()):  # it is None while Python shuts down
            sys.meta_path.remove(self)

    def wants(self, name: str) -> bool:
        """Whether this finder has anything to say about the module."""
        raise NotImplementedError

    def choose(self, name: str, found: ModuleSpec | None) -> ModuleSpec | None:
        """What to import, given what the finders behind this one found."""
        raise NotImplementedError

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not (self.active and self.wants(name)):
            return None
        finders: list[Any] = list(sys.meta_path)
        behind = finders[finders.index(self) + 1 :] if self in finders else [PathFinder]
        # An old finder has only `find_module`, which Python itself ignores from 3.12 on.
        specs = (f.find_spec(name, path, target) for f in behind if hasattr(f, "find_spec"))
        return self.choose(name, next(filter(None, specs), None))


class _Hook(Finder):
    """Lets the other finders find one module, and wraps its loader."""

    def __init__(self, name: str, action: Callable[[ModuleType], object]) -> None:
        self.name, self.action = name, action
        self.lock = threading.RLock()  # so that no action is under way once `remove` has returned

    def wants(self, name: str) -> bool:
        return name == self.name

    def choose(self, name: str, found: ModuleSpec | None) -> ModuleSpec | None:
        if found and hasattr(found.loader, "exec_module"):
            found.loader = _Loader(found.loader, self.act)  # type: ignore[assignment]
        return found

    def act(self, module: ModuleType) -> None:
        with self.lock:
            if self.active:
                self.action(module)

    def remove(self) -> None:
        with self.lock:
            super().remove()


class _Loader:
    def __init__(self, loader: Any, action: Callable[[ModuleType], object]) -> None:
        self.loader, self.action = loader, action

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        self.action(module)


def when_imported(
    name: str, action: Callable[[ModuleType], object], *, again: bool = False
) -> Callable[[], None]:
    """Call `action(module)` now, or else after the module's import. Returns a way to cancel.

    With `again`, a module that is there now is still watched, for a reload or a fresh import.
    """
    hook = _Hook(name, action)
    is_there = sys.modules.get(name) is not None
    if is_there:
        action(importlib.import_module(name))  # waits, if another thread is still importing it
    if again or not is_there:
        hook.insert()
    return hook.remove
