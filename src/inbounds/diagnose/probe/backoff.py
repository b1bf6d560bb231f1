"""Spread costly looks over a long run."""

from collections import Counter
from collections.abc import Hashable

KEYS_KEPT = 100_000


class ExponentialBackoff:
    """Picks the 1st, 2nd, 4th, 8th... time that a key comes up, in bounded memory."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()

    def is_due(self, key: Hashable) -> bool:
        if len(self._counts) > KEYS_KEPT:
            self._counts.clear()
        hashed = hash(key)
        self._counts[hashed] += 1
        return self._counts[hashed].bit_count() == 1
