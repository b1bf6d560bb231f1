"""Which calls to repeat: all those of the first step, and then ever fewer."""

from collections import Counter

from inbounds.diagnose.probe import effects, places
from inbounds.diagnose.probe.backoff import KEYS_KEPT, ExponentialBackoff
from inbounds.diagnose.probe.calls import Call

LONGEST_FIRST_STEP = 20_000  # calls. A script without an optimizer never ends its first step


class Schedule:
    """A call is known by its site, its shapes, and how often the step has come there before.

    It is due in the 1st, 2nd, 4th, 8th... step that makes it.
    """

    def __init__(self) -> None:
        self._backoff = ExponentialBackoff()
        self._step: int | None = None
        self._calls = 0  # in this step
        self._visits: Counter[int] = Counter()  # by site, in this step

    def is_due(self, call: Call) -> bool:
        place = places.here()
        if place.step != self._step:
            self._step, self._calls = place.step, 0
        if self._calls == 0 or len(self._visits) > KEYS_KEPT:
            self._visits.clear()

        shapes = [(tensor.shape, tensor.dtype) for tensor in effects.arguments(call)]
        modules = [id(module()) for module in place.modules]
        site = hash((call.name, place.lines, place.library, *modules, *shapes))
        self._calls += 1
        self._visits[site] += 1

        visit = self._visits[site]
        if self._calls <= LONGEST_FIRST_STEP:
            return self._backoff.is_due((site, visit))
        # 1, 3, 6, 11, 20...: powers of two alone would meet the same turn of a loop each time.
        power = visit.bit_length() - 1
        return visit == 2**power + power
