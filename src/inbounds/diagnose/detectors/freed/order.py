"""Which work on one stream is sure to have ended before work on another begins.

Each stream counts its calls. A *clock* says, for each stream, how many of them are known to have
ended. A stream learns that by waiting for an event. What the host has waited for, all of them know.
"""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

Clock = dict[Hashable, int]


class Moment(NamedTuple):
    stream: Hashable
    number: int


class Order:
    def __init__(self) -> None:
        self._clocks: defaultdict[Hashable, Clock] = defaultdict(dict)
        self._host: Clock = {}

    def launch(self, stream: Hashable) -> Moment:
        clock = self._clocks[stream]
        clock[stream] = clock.get(stream, 0) + 1
        return Moment(stream, clock[stream])

    def record(self, stream: Hashable) -> Clock:
        """What will have ended when an event that is recorded on this stream now has."""
        return dict(self._clocks[stream])

    def stream_waits(self, stream: Hashable, event: Clock) -> None:
        _advance(self._clocks[stream], event)

    def host_waits(self, event: Clock) -> None:
        _advance(self._host, event)

    def host_waits_for_all(self) -> None:
        for clock in self._clocks.values():
            self.host_waits(clock)

    def has_ended(self, moment: Moment) -> bool:
        return self._host.get(moment.stream, 0) >= moment.number

    def precedes(self, moment: Moment, stream: Hashable) -> bool:
        """Whether it will have ended before whatever is launched on this stream now."""
        return self.has_ended(moment) or self._clocks[stream].get(moment.stream, 0) >= moment.number


def _advance(clock: Clock, other: Clock) -> None:
    for stream, number in other.items():
        clock[stream] = max(number, clock.get(stream, 0))
