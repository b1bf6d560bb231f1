"""`deterministic()`: the switch, PyTorch's flags and the seeds, from code."""

import contextlib
import os
from collections import Counter
from collections.abc import Mapping

from inbounds.patching import seeds, startup
from inbounds.patching.switch import patch


class Determinism:
    """What :func:`deterministic` returns. It is on until it is undone, or its ``with`` ends."""

    def __init__(self, seed: int | None) -> None:
        self._seed, self._switch = seed, patch()
        self._undo: contextlib.ExitStack | None = None
        self.__enter__()

    @property
    def calls(self) -> Counter[str]:
        """For each route, how many calls went to us, as :attr:`Patch.calls`."""
        return self._switch.calls

    def undo(self) -> None:
        """Put the flags, the environment and the routes back. The generators stay as they are."""
        undo, self._undo = self._undo, None
        if undo is not None:
            undo.close()

    def __enter__(self) -> "Determinism":
        if self._undo is None:
            with contextlib.ExitStack() as undo:
                undo.enter_context(self._switch)
                startup.hold_flags(undo)
                _set_variables(startup.variables(deterministic=True, seed=self._seed), undo)
                if self._seed is not None:
                    seeds.Seeds(self._seed, undo)
                self._undo = undo.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()

    def __repr__(self) -> str:
        seed = "" if self._seed is None else f", with seed {self._seed}"
        return f"inbounds.deterministic is {'off' if self._undo is None else 'on'}{seed}"


def deterministic(seed: int | None = None) -> Determinism:
    """Do what ``inbounds run --deterministic`` does, for this process and those that it starts.

    Call it once at the top of a script, or use it in a ``with`` statement. One thing is too late
    to do from code: fixing this process's hash seed, which orders sets of strings. Sort such sets,
    or set ``PYTHONHASHSEED`` before Python starts.

    Args:
        seed: for ``random``, NumPy and torch. Other ranks and child processes get seeds of their
            own from it. Left out, seeding is up to you.
    """
    return Determinism(None if seed is None else seeds.checked(seed))


def _set_variables(variables: Mapping[str, str], undo: contextlib.ExitStack) -> None:
    for name, value in variables.items():
        if name in os.environ:
            undo.callback(os.environ.__setitem__, name, os.environ[name])
        else:
            undo.callback(os.environ.pop, name, None)
        os.environ[name] = value
