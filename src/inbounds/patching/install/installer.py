"""The rows that are installed now, and what torch.compile must be told when they change."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack

import torch

from inbounds._compat.cache_tag import cache_tag_suffix
from inbounds._compat.compiler import forget_compiled
from inbounds.patching.install import aten, counts, functions, stand_ins
from inbounds.patching.rows import AtenRoute, FunctionRoute, ModuleRoute, Route
from inbounds.runtime.backends import meaning_of_auto


class Installer:
    """The process has one. The switch holds its lock around every method."""

    def __init__(self) -> None:
        self._installed: dict[Route, ExitStack] = {}  # closing a stack takes its row out
        self._labels: list[tuple[str, Route]] = []  # of what has been replaced, in that order
        self._tag = ExitStack()

    def install_only(self, wanted: Sequence[Route]) -> None:
        """Install these rows and take out all others. A row that fails leaves nothing behind."""
        if set(wanted) == set(self._installed):
            return
        try:
            with ExitStack() as unwanted:  # goes on to the others, if one cannot be taken out
                for route in [route for route in self._installed if route not in wanted]:
                    unwanted.push(self._installed.pop(route))
            for route in wanted:
                if route not in self._installed:
                    self._installed[route] = self._install(route)
        finally:
            self._tell_the_compiler()

    def labels(self) -> tuple[str, ...]:
        stood_in = [
            f"{route.target} (stand-in)"
            for route in self._installed
            if isinstance(route, ModuleRoute) and stand_ins.is_stand_in(route.target)
        ]
        has_flag = torch.are_deterministic_algorithms_enabled()
        labels = [
            label
            for label, route in self._labels
            if has_flag or isinstance(route, ModuleRoute) or not route.only_deterministic
        ]
        return (*dict.fromkeys(labels), *stood_in)

    def totals(self, names: Iterable[str]) -> dict[str, int]:
        return {name: counts.total(name) for name in names}

    def _install(self, route: Route) -> ExitStack:
        with ExitStack() as undo:

            def announce(label: str) -> None:
                self._labels.append((label, route))
                changes.callback(self._labels.remove, (label, route))

            # A row waits for its library's import, and records what it then does in `changes`.
            # The waiting is cancelled first, so that no change can come after they are undone.
            changes = undo.enter_context(ExitStack())
            if isinstance(route, AtenRoute):
                undo.callback(aten.install(route, changes, announce))
            elif isinstance(route, FunctionRoute):
                undo.callback(functions.install(route, changes, announce))
            else:
                undo.callback(stand_ins.install(route, changes))
            return undo.pop_all()

    def _tell_the_compiler(self) -> None:
        # The disk cache knows a function such as F.grid_sample by name, and would hand back a
        # graph that was traced with other routes on, or with another backend.
        self._tag.close()
        if targets := sorted(route.target for route in self._installed):
            self._tag.enter_context(cache_tag_suffix(lambda: f"{targets} {meaning_of_auto()}"))
        forget_compiled()


INSTALLER = Installer()
