"""One seed for a whole job, from which each of its processes gets its own. No torch is imported."""

import contextlib
import os
import random
import sys
from collections.abc import Iterator
from typing import Any

from inbounds._base.errors import ArgumentError
from inbounds._base.imports import when_imported
from inbounds._base.ranks import rank_from_environment
from inbounds._base.workers import Identity, around_each_worker

LIMIT = 2**32  # of NumPy's seeds and of PYTHONHASHSEED


def checked(seed: Any) -> int:
    if isinstance(seed, bool) or not hasattr(seed, "__index__") or not 0 <= seed < LIMIT:
        raise ArgumentError(f"`seed` is {seed!r}. Pass a whole number from 0 to {LIMIT - 1}.")
    return int(seed)


class Seeds:
    """Seeds `random`, NumPy and torch, each now or else as soon as it is imported."""

    def __init__(self, seed: int, undo: contextlib.ExitStack) -> None:
        self.job_seed, self.undo = seed, undo
        self._choose(identity=())
        undo.callback(when_imported("numpy.random", self._meet_numpy))
        undo.callback(when_imported("torch", lambda torch: torch.manual_seed(self.seed)))
        undo.callback(around_each_worker(self._in_worker))

    def _choose(self, identity: Identity) -> None:
        """The first process of the first rank gets the job's seed itself."""
        place = (rank_from_environment(), identity)
        derived = random.Random(f"{self.job_seed} {place}").randrange(LIMIT)
        self.seed = self.job_seed if place == ("0", ()) else derived
        self._entropy = random.Random(f"entropy {self.seed}")
        random.seed(self.seed)

    def _meet_numpy(self, numpy_random: Any) -> None:
        numpy_random.seed(self.seed)
        # Where `default_rng()` and its like turn when they are given no seed.
        source = numpy_random.bit_generator
        self.undo.callback(setattr, source, "randbits", source.randbits)
        source.randbits = self._draw

    def _draw(self, bits: int) -> int:
        return self._entropy.getrandbits(bits)

    @contextlib.contextmanager
    def _in_worker(self, identity: Identity) -> Iterator[None]:
        """A seed that the script gave to torch stays. A DataLoader seeds its workers after this."""
        inherited = self.seed
        self._choose(identity)
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed(self.seed)
        if (torch := sys.modules.get("torch")) and torch.initial_seed() == inherited:
            torch.manual_seed(self.seed)
        yield


def hash_seed(seed: int | None) -> str:
    """For PYTHONHASHSEED, which decides the order of a set of strings. All ranks share it."""
    if seed is not None:
        return str(seed)
    chosen = os.environ.get("PYTHONHASHSEED", "")
    return chosen if chosen.isdigit() else "0"
