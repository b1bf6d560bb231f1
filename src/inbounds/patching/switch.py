"""`patch()` and its handles, which decide what routes are on."""

import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from inbounds._base.errors import ArgumentError
from inbounds.patching import routes

if TYPE_CHECKING:
    from inbounds.patching.install.installer import Installer

_lock = threading.RLock()
_live: list["Patch"] = []


class Patch:
    """What :func:`patch` returns. It prints as a list of what is patched.

    A ``with`` statement turns its routes on, again if need be, and undoes it at the end. A copy or
    a pickle of it has the same routes and counts, and is off.
    """

    _names: tuple[str, ...] = ()  # of the routes that it selects
    _depth = 0  # how many `with` statements are using it
    _counted: Mapping[str, int] = {}  # its calls, until it was last undone
    _start: Mapping[str, int] | None = None  # the process's totals when it came on; None while off

    @property
    def patched(self) -> tuple[str, ...]:
        """The upstream names that are routed now, by this handle or by any other.

        A library joins them when it is imported, and PyTorch's own operators while its
        deterministic flag is on.
        """
        installer = _installer()
        with _lock:
            return installer.labels()

    @property
    def calls(self) -> Counter[str]:
        """For each of its routes, how many calls went to us while it was on, in any thread.

        Calls that stayed with the original are not counted. Under ``torch.compile`` a call is
        counted as it is traced, perhaps several times, and not when the compiled code runs.
        """
        with _lock:
            calls = Counter({name: self._counted.get(name, 0) for name in self._names})
            if self._start is not None:
                calls.update(_installer().totals(self._names))
                calls.subtract(self._start)
            return calls

    def undo(self) -> None:
        """Let go. A route's original comes back once no other :func:`patch` selects that route."""
        with _lock:
            if self._start is not None:
                self._counted, self._start = self.calls, None
                _live.remove(self)
                _update()

    def _turn_on(self, entering: bool) -> "Patch":
        installer = _installer()
        with _lock:
            if self._start is None:
                self._start = installer.totals(self._names)
                _live.append(self)
                try:
                    _update()
                except BaseException:
                    self.undo()
                    raise
            self._depth += entering
        return self

    def __enter__(self) -> "Patch":
        return self._turn_on(entering=True)

    def __exit__(self, *exception: object) -> None:
        with _lock:
            self._depth = max(self._depth - 1, 0)
            if self._depth == 0:
                self.undo()

    def __getstate__(self) -> dict[str, Any]:
        return {"_names": self._names, "_counted": dict(self.calls)}

    def __repr__(self) -> str:
        return f"inbounds patches: {', '.join(self.patched) or 'none'}"


def patch(
    only: str | Iterable[str] | None = None, skip: str | Iterable[str] | None = None
) -> Patch:
    """Route upstream's operators to this package, for the whole process.

    Call it once, or use it in a ``with`` statement. A route is on while any handle selects it. It
    imports no library but torch: each is patched now if it has been imported, and otherwise when
    it is.

    Args:
        only: the name of a route, or several. Left out, it is all of them.
        skip: routes to leave out of those.
    """
    names = list(dict.fromkeys(route.name for route in routes.ROUTES))
    chosen = names if only is None else _checked("only", only, names)
    skipped = [] if skip is None else _checked("skip", skip, names)
    handle = Patch()
    handle._names = tuple(name for name in names if name in chosen and name not in skipped)
    return handle._turn_on(entering=False)


def is_on(name: str) -> bool:
    return any(name in handle._names for handle in tuple(_live))


def _checked(argument: str, value: object, names: list[str]) -> list[str]:
    several = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    given: list[Any] = list(value) if several else [value]  # type: ignore[call-overload]
    for name in given:
        if name not in names:
            raise ArgumentError(
                f"`{argument}` has {name!r}, which is not the name of a route. Pass one or more of "
                f"{', '.join(map(repr, names))}."
            )
    return given


def _update() -> None:
    selected = {name for handle in _live for name in handle._names}
    _installer().install_only([route for route in routes.ROUTES if route.name in selected])


def _installer() -> "Installer":
    """Imported late, because it imports torch, and under `inbounds run` that calls `patch`.

    For the same reason, the first call must come before the lock is taken.
    """
    from inbounds.patching.install.installer import INSTALLER

    return INSTALLER
