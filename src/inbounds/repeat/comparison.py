"""Where two runs first differ, and what kind of cause that points to."""

from collections.abc import Mapping
from typing import NamedTuple

from inbounds.repeat.trace import Group, Kind, Step, Trace

# A step is judged by these. The rest are clues: an input that has no effect is no difference.
_JUDGED = {
    "step": (Kind.START, Kind.LOSS, Kind.GRADIENT, Kind.WEIGHT, Kind.BUFFER),
    "call": (Kind.OUTPUT, Kind.LOSS, Kind.GRADIENT),
}


class Difference(NamedTuple):
    process: str
    unit: str
    number: int  # counted from 1, as the first run counts
    is_first: bool  # of those that were compared
    judged: tuple[Group | None, Group | None]  # the first that differs, in each run
    earliest: tuple[Group | None, Group | None]  # the same, with the clues
    generators: list[str]  # that were used, and differ

    @property
    def kind(self) -> Kind:
        """Of the earliest group that differs."""
        return next(group.kind for group in self.earliest if group is not None)

    @property
    def cause(self) -> str:
        if self.kind is Kind.START:
            return "the initial weights" if self.is_first else "a change between steps"
        if self.kind is Kind.MODEL:
            return "the initial weights"
        if self.kind is Kind.INPUT:
            return "the data"
        if None in self.earliest:
            return "the code"
        if self.kind is Kind.WEIGHT:
            return "the optimizer"
        if self.generators:
            return "a seed"
        return "the targets or the loss" if self.kind is Kind.LOSS else "an operator"


def _of_kinds(step: Step, kinds: tuple[Kind, ...]) -> Step:
    return [group for group in step if group.kind in kinds]


def _has_kind(pair: tuple[Group | None, Group | None], *kinds: Kind) -> bool:
    return any(group and group.kind in kinds for group in pair)


def _first_unequal(first: Step, second: Step) -> tuple[Group | None, Group | None] | None:
    for ours, theirs in zip(first, second, strict=False):
        if ours.kind is not theirs.kind:
            order = list(Kind)
            return (
                (ours, None)
                if order.index(ours.kind) < order.index(theirs.kind)
                else (None, theirs)
            )
        if ours.digest != theirs.digest:
            return ours, theirs
    if len(first) == len(second):
        return None
    return (first[len(second)], None) if len(first) > len(second) else (None, second[len(first)])


def _earliest(first: Step, second: Step, unit: str) -> tuple[Group | None, Group | None] | None:
    """The clues count only if both runs have the same ones, as they may not after a change."""
    clues = (*_JUDGED[unit], Kind.START, Kind.INPUT, Kind.OUTPUT)
    ours, theirs = _of_kinds(first, clues), _of_kinds(second, clues)
    if [group.kind for group in ours] == [group.kind for group in theirs]:
        return _first_unequal(ours, theirs)
    return None


def _differing_model(first: Step, second: Step) -> tuple[Group, Group] | None:
    """One that both runs first called in this step, as a resumed run and its record do not."""
    theirs = {group.names: group for group in _of_kinds(second, (Kind.MODEL,))}
    pairs = ((ours, theirs.get(ours.names, ours)) for ours in _of_kinds(first, (Kind.MODEL,)))
    return next((pair for pair in pairs if pair[0].digest != pair[1].digest), None)


def _differing_generators(first: Step, second: Step, kind: Kind) -> list[str]:
    ours, theirs = (
        {group.names[0]: group.digest for group in _of_kinds(step, (kind,))}
        for step in (first, second)
    )
    return [name for name in ours if theirs.get(name, ours[name]) != ours[name]]


def difference_at(first: Trace, second: Trace, index: int, offset: int) -> Difference | None:
    """Compares the second's step `index` with the first's step `index + offset`."""
    ours, theirs = first.steps[index + offset], second.steps[index]
    kinds = _JUDGED[first.unit]
    judged = _first_unequal(_of_kinds(ours, kinds), _of_kinds(theirs, kinds))
    if judged is None:
        return None
    earliest = _earliest(ours, theirs, first.unit) or judged
    if not _has_kind(earliest, Kind.START):
        earliest = _differing_model(ours, theirs) or earliest
    is_given = _has_kind(earliest, Kind.START, Kind.MODEL, Kind.INPUT)
    generators = _differing_generators(ours, theirs, Kind.GENERATOR if is_given else Kind.DRAW)
    number = index + offset + 1
    return Difference(first.name, first.unit, number, index == 0, judged, earliest, generators)


def resumed_after(record: Trace, run: Trace) -> int:
    """How many of the record's steps came before the weights that the run began with."""
    start = _of_kinds(run.optimizer_steps[0], (Kind.START,)) if run.optimizer_steps else []
    offsets = [
        offset
        for offset, step in enumerate(record.optimizer_steps)
        if _first_unequal(_of_kinds(step, (Kind.START,)), start) is None
    ]
    # Weights can stand still, as in a warm-up's first step.
    agreeing = [offset for offset in offsets if not difference_at(record, run, 0, offset)]
    return (agreeing or offsets or [0])[0]


class Comparison:
    """Follows a run as its traces grow."""

    def __init__(self, first: Mapping[str, Trace], may_resume: bool) -> None:
        self.first, self.may_resume = first, may_resume
        self.offsets: dict[str, int] = {}  # by process
        self.agreed: dict[str, int] = {}
        self.differences: dict[str, Difference] = {}

    def update(self, second: Mapping[str, Trace], limit: int | None) -> None:
        for name, theirs in second.items():
            ours = self.first.get(name)
            if not (ours and theirs.steps and ours.unit == theirs.unit) or name in self.differences:
                continue
            if name not in self.offsets:
                self.offsets[name] = resumed_after(ours, theirs) if self.may_resume else 0
                self.agreed[name] = 0
            end = min(len(theirs.steps), self.expected(name, limit))
            for index in range(self.agreed[name], end):
                if found := difference_at(ours, theirs, index, self.offsets[name]):
                    self.differences[name] = found._replace(process=name)
                    break
                self.agreed[name] = index + 1

    def expected(self, name: str, limit: int | None) -> int:
        """How many steps of this process there are to compare."""
        available = len(self.first[name].steps) - self.offsets.get(name, 0)
        return available if limit is None else min(available, limit)

    def is_settled(self, limit: int | None) -> bool:
        """Whether every process has been seen to the end, or as far as the first difference."""
        first = self.first_difference()

        def has_enough(name: str) -> bool:
            agreed = self.agreed.get(name, 0)
            is_past = first is not None and agreed + self.offsets.get(name, 0) >= first.number
            return name in self.differences or is_past or agreed >= self.expected(name, limit)

        return all(map(has_enough, leading(self.first)))

    def first_difference(self) -> Difference | None:
        """One rank's data reaches all ranks' gradients, so within a step the earlier kind wins."""
        order = list(Kind)
        found = self.differences.values()
        return min(found, key=lambda d: (d.number, order.index(d.kind), d.process), default=None)


def leading(traces: Mapping[str, Trace]) -> dict[str, Trace]:
    """The processes that train, or if none does, those that call a model."""
    training = {name: trace for name, trace in traces.items() if trace.optimizer_steps}
    return training or {name: trace for name, trace in traces.items() if trace.calls}
