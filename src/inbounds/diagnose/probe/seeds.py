"""Seed the global generators, so that runs can be replayed, and notice if the script did not."""

import random
from collections.abc import Callable
from typing import Any

from inbounds._base.imports import when_imported
from inbounds._base.systems import at_fork

SEED = 1_729_314_159  # nobody's favourite, so a generator that has it was seeded here


class Seeds:
    def __init__(self) -> None:
        self._untouched: dict[str, Callable[[], bool]] = {}
        when_imported("torch", lambda torch: torch.manual_seed(SEED))
        self._seed_random = random.seed
        self._seed(random, random.getstate)
        when_imported("numpy.random", lambda module: self._seed(module, module.get_state))

        self._forks = 0
        at_fork(before=self._count_fork, after_in_child=self._after_fork)

    def drawn_unseeded(self) -> list[str]:
        """Which of `random` and `numpy.random` were drawn from and never seeded."""
        return [name for name, untouched in self._untouched.items() if not untouched()]

    def _count_fork(self) -> None:
        self._forks += 1

    def _after_fork(self) -> None:
        """Python has given `random` a fresh seed, whatever the script gave it in the parent."""
        self._seed_random(SEED + self._forks)
        self._note_state("random", random.getstate)

    def _note_state(self, name: str, state: Callable[[], object]) -> None:
        first = repr(state())
        self._untouched[name] = lambda: repr(state()) == first

    def _seed(self, module: Any, state: Callable[[], object]) -> None:
        seed = module.seed
        seed(SEED)
        self._note_state(module.__name__, state)

        def seeded_by_script(*args: Any, **kwargs: Any) -> None:
            self._untouched.pop(module.__name__, None)
            seed(*args, **kwargs)

        # Under its own name, it can be pickled for a DataLoader's workers.
        seeded_by_script.__module__, seeded_by_script.__qualname__ = module.__name__, "seed"
        module.seed = seeded_by_script
