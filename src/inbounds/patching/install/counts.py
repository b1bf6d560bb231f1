"""How many calls each route has taken in this process."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from inbounds._compat.compiler import run_while_tracing

# `next` on one of these is atomic, so a call takes no lock. But it is also the only way to read
# one, so the reads are counted apart and subtracted.
_ticks: defaultdict[str, "itertools.count[int]"] = defaultdict(itertools.count)
_reads: Counter[str] = Counter()


@run_while_tracing  # or Dynamo would guard on the count, and compile again at every call
def count_routed_call(name: str) -> bool:
    next(_ticks[name])
    return True  # Dynamo wants a value to keep


def total(name: str) -> int:
    """The route's calls so far. Only one thread may ask at a time."""
    calls = next(_ticks[name]) - _reads[name]
    _reads[name] += 1
    return calls


def counting(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, with each of its calls counted for the route of that name."""

    def counted(*args: Any, **kwargs: Any) -> Any:
        count_routed_call(name)
        return function(*args, **kwargs)

    return counted
