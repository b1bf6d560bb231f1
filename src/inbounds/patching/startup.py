"""`inbounds run`: an environment in which every Python process patches itself.

Nothing here imports torch until the script does, so the script can still set variables first.
"""

import atexit
import contextlib
import functools
import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from inbounds._base.imports import when_imported
from inbounds.patching import seeds, tracebacks
from inbounds.patching.routes import ROUTES
from inbounds.patching.rows import ModuleRoute
from inbounds.patching.summary import Summary
from inbounds.patching.switch import patch

DETERMINISTIC = "INBOUNDS_DETERMINISTIC"
SEED = "INBOUNDS_SEED"
SUMMARY = "INBOUNDS_SUMMARY"  # the number of the first process
SITE = os.path.join(os.path.dirname(__file__), "site")

_holders: list[object] = []
_held = contextlib.ExitStack()
atexit.register(_held.close)  # or it would be closed once torch is half gone, and complain


def variables(
    deterministic: bool, seed: int | None = None, summary: bool = False
) -> dict[str, str]:
    """What to add to the environment, so that Python runs `site/sitecustomize.py` as it starts."""
    folders = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    added = {"PYTHONHASHSEED": seeds.hash_seed(seed)}
    if SITE not in folders:
        added["PYTHONPATH"] = os.pathsep.join([SITE, *folders] if any(folders) else [SITE])
    if deterministic:
        added[DETERMINISTIC] = "1"
    if seed is not None:
        added[SEED] = str(seed)
    if summary:
        added[SUMMARY] = str(os.getpid())
    return added


def environment(
    deterministic: bool, seed: int | None = None, summary: bool = False
) -> dict[str, str]:
    return {**os.environ, **variables(deterministic, seed, summary)}


def patch_when_torch_arrives() -> None:
    """Turn the switch on at the end of `import torch`.

    That may be in the middle of importing one of our own modules. So each package whose modules
    `patch` needs imports torch before anything else.
    """
    for_good = contextlib.ExitStack()
    tracebacks.shorten(for_good)
    if seed := os.environ.get(SEED):
        seeds.Seeds(int(seed), for_good)
    summary = Summary(int(os.environ[SUMMARY])) if os.environ.get(SUMMARY) else None
    when_imported("torch", functools.partial(_begin, summary, for_good))
    sys.meta_path.insert(0, _TorchBeforeStandIns())


def _begin(summary: Summary | None, undo: contextlib.ExitStack, torch: ModuleType) -> None:
    switch = patch()
    if summary is not None:
        summary.switch = switch
    if os.environ.get(DETERMINISTIC):
        hold_flags(undo)


def hold_flags(undo: contextlib.ExitStack) -> None:
    """They are held until the last who asked has let go."""
    from inbounds.patching import flags  # which imports torch

    if not _holders:
        flags.hold(_held)
        tracebacks.shorten(_held)
    _holders.append(undo)

    @undo.callback
    def let_go() -> None:
        _holders.remove(undo)
        if not _holders:
            _held.close()


class _TorchBeforeStandIns:
    """A finder, so that a stand-in is there even if it is the script's first import."""

    names = frozenset(route.target for route in ROUTES if isinstance(route, ModuleRoute))

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self.names or "torch" in sys.modules:
            return None
        importlib.import_module("torch")
        return importlib.util.find_spec(name)
