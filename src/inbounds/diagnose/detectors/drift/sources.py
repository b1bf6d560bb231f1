"""Notice where a script takes in something that differs from run to run, and hold or turn it.

The wrappers are inherited by a `DataLoader`'s forked workers, and report from there too.
"""

import builtins
import functools
import itertools
import numbers
import os
import random
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import PurePath
from types import FrameType
from typing import Any

import torch

from inbounds._base.imports import when_imported
from inbounds._base.systems import at_fork
from inbounds._compat import set_order
from inbounds.diagnose.detectors.drift.messages import (
    Source,
    SourceKind,
    SourceMet,
    SourceUsed,
    TraceRun,
)
from inbounds.diagnose.model.events import Event
from inbounds.diagnose.probe import places

OTHER_SEED = 271_828
# These seed generators for ends of their own, or from a seed that the script has given.
_PLUMBING = ("tempfile", "multiprocessing", "torch.utils.data")
_NO_DRAWS = ("seed", "getstate", "setstate", "get_state", "set_state")


class Sources:
    def __init__(self, request: TraceRun, emit: Callable[[Event], None]) -> None:
        self._request = request
        self._emit = emit
        self._counts: Counter[Source] = Counter()
        self._set_sources: dict[places.Line, Source] = {}
        self._generator_seeds: set[int] = set()
        self._used: set[Source] = set()
        # A launcher between us and the script may fix the hash seed, and so the order of sets.
        self._hashes_vary = os.environ.get("PYTHONHASHSEED") == request.hash_seed

        if any(source.kind == SourceKind.LATE_SEED for source in request.turned):
            torch.manual_seed(OTHER_SEED)
        self._watch_seeding(torch, "manual_seed", "torch.manual_seed")
        _replace(torch, "seed", self._torch_seed)
        self._watch_seeding(random, "seed", "random.seed")
        self._watch_seeding(random.Random, "seed", "random.Random", position=1)
        self._watch_global(random, lambda: random.setstate(_other_python_state()))
        when_imported("numpy.random", self._watch_numpy)

        set_order.intercept(self._ordered)
        if Source(SourceKind.HASH_SEED) in request.turned:
            _replace(builtins, "hash", self._hash)

    # Seeds.

    def meet_generator(self, generator: torch.Generator) -> None:
        """Its methods cannot be wrapped, so its seed is seen when a call first draws from it."""
        if generator.initial_seed() not in self._generator_seeds:
            fixed = self._fixed_seed("torch.Generator", generator.initial_seed())
            if fixed is not None:
                generator.manual_seed(fixed)
            self._generator_seeds.add(generator.initial_seed())

    def _watch_numpy(self, module: Any) -> None:
        other_state = module.RandomState(OTHER_SEED).get_state()
        self._watch_global(module, lambda: module.set_state(other_state))
        self._watch_seeding(module, "seed", "numpy.random.seed")
        self._watch_seeding(module, "default_rng", "numpy.random.default_rng")
        if hasattr(module.bit_generator, "randbits"):  # where every unseeded generator turns
            _replace(module.bit_generator, "randbits", self._numpy_entropy)

    def _watch_seeding(self, owner: Any, attribute: str, name: str, position: int = 0) -> None:
        def seed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            given = args[position] if len(args) > position else kwargs.get("seed", kwargs.get("a"))
            if (fixed := self._fixed_seed(name, given)) is None:
                return function(*args, **kwargs)
            return function(*args[:position], fixed)

        _replace(owner, attribute, seed)

    def _torch_seed(self, function: Callable[[], int]) -> int:
        fixed = self._fixed_seed("torch.seed", None)
        return function() if fixed is None else torch.random.manual_seed(fixed).initial_seed()

    def _numpy_entropy(self, function: Callable[[int], int], bits: int) -> int:
        is_known = sys._getframe(2).f_globals is globals()  # it comes from one of our wrappers
        fixed = None if is_known else self._fixed_seed("numpy.random", None)
        return function(bits) if fixed is None else fixed

    def _fixed_seed(self, name: str, given: object) -> int | None:
        """Report the seeding, and return the seed to use instead if this source is held."""
        kind = SourceKind.FRESH_SEED if given is None else SourceKind.GIVEN_SEED
        source = _source_here(kind, name)
        if source is None:
            return None

        self._counts[source] += 1
        if self._counts[source] == 1:
            is_plain = isinstance(given, numbers.Number | str | bytes | list | tuple)
            self._emit(SourceMet(source, repr(given) if is_plain else ""))
        if source not in self._request.held:
            return None

        worker = torch.utils.data.get_worker_info()
        whose = places.rank(), worker and worker.id
        return zlib.crc32(repr((source, self._counts[source], whose)).encode())

    def _watch_global(self, module: Any, reseed: Callable[[], None]) -> None:
        source = Source(SourceKind.NO_SEED, module.__name__)
        if source not in self._request.turned:
            return

        def draw(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            self._note_use(source, sys._getframe(2))
            return function(*args, **kwargs)

        reseed()
        if module is random:  # which a fork seeds anew
            at_fork(after_in_child=reseed)
        generator = module.random.__self__
        for name, member in list(vars(module).items()):
            if name not in _NO_DRAWS and getattr(member, "__self__", None) is generator:
                _replace(module, name, draw)

    # Hashes of strings.

    def _hash(self, function: Callable[[object], int], value: object) -> int:
        caller = sys._getframe(2)
        if _has_salted_hash(value) and caller.f_code.co_name != "__hash__":
            self._note_use(Source(SourceKind.HASH_SEED), caller)
        return function(value)

    def _ordered(self, members: Iterator[Any], size: int, frame: FrameType) -> Iterator[Any]:
        """A set of strings may come in any order, so ours is sorted, or else the reverse."""
        if size < 2 or not places.is_users(frame.f_code.co_filename):
            return members
        first = next(members)
        members = itertools.chain([first], members)
        if not _has_salted_hash(first):
            return members

        line = _line_of(frame)
        if line not in self._set_sources:
            self._set_sources[line] = Source(SourceKind.SET_ORDER, site=places.site_of(line))
            self._emit(SourceMet(self._set_sources[line]))
        is_turned = self._hashes_vary and self._set_sources[line] in self._request.turned
        return iter(sorted(members, key=str, reverse=is_turned))

    def _note_use(self, source: Source, frame: FrameType) -> None:
        if source not in self._used and places.is_users(frame.f_code.co_filename):
            self._used.add(source)
            self._emit(SourceUsed(source, places.site_of(_line_of(frame))))


def _replace(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` gets the original first. Under the original's name, the result can be pickled."""
    function = getattr(owner, name)

    @functools.wraps(function)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return wrapper(function, *args, **kwargs)

    if not isinstance(owner, type):
        replacement.__module__, replacement.__qualname__ = owner.__name__, name
    setattr(owner, name, replacement)


def _source_here(kind: SourceKind, name: str) -> Source | None:
    for frame in itertools.takewhile(places.is_machinery, places.frames(sys._getframe())):
        if str(frame.f_globals.get("__name__")).startswith(_PLUMBING):
            return None

    place = places.here()
    # The first optimizer imports SymPy, which makes some generators that nothing draws from.
    if not place.lines or (place.library and "sympy" in PurePath(place.library[0]).parts):
        return None
    library = places.site_of(place.library) if place.library else None
    return Source(kind, name, places.site_of(place.lines[0]), library)


def _other_python_state() -> Any:
    return random.Random(OTHER_SEED).getstate()


def _has_salted_hash(value: object) -> bool:
    if isinstance(value, tuple):
        return any(map(_has_salted_hash, value))
    return isinstance(value, str | bytes | PurePath)


def _line_of(frame: FrameType) -> places.Line:
    return frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name
