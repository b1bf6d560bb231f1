"""Compare whole runs, and if they differ, find the line that is enough to make them.

The control is two runs with every suspect held, which must agree. Each trial lets some go.
"""

import dataclasses
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from inbounds.diagnose.detectors.drift.messages import (
    CallsTraced,
    DrewUnseeded,
    DriftExcused,
    OutputsTraced,
    RepeatsEnded,
    Source,
    SourceKind,
    SourceMet,
    SourceUsed,
    TracedCall,
    TraceRun,
    WeightsTraced,
)
from inbounds.diagnose.driver.runs import Run, Runner
from inbounds.diagnose.model.events import Reached
from inbounds.diagnose.model.findings import CallInfo, Site, TensorInfo

HASH_SEEDS = ("0", "1729")  # the usual one, and another
SEEDS = (SourceKind.FRESH_SEED, SourceKind.GIVEN_SEED)


@dataclass(frozen=True)
class Parting:
    """How two runs differ."""

    step: int | None  # the first whose weights differ. None if only other values do
    lasts: bool = True  # false if only some values along the way differ


@dataclass(frozen=True)
class Inquiry:
    """What the experiments showed."""

    control_agrees: bool
    source: Source | None = None  # which alone makes runs differ
    site: Site | None = None
    call: CallInfo | None = None  # the first that differs
    tensor: TensorInfo | None = None  # its argument that does


class Comparison:
    """Making one runs the script again, with all that may differ between runs made to differ."""

    def __init__(self, runner: Runner, first: Run) -> None:
        self._runner = runner
        self._excused = tuple((each.call.name, each.cause) for each in first.all(DriftExcused))

        turnable = _turnable(runner, first)
        steps = max((each.step for each in first.all(WeightsTraced)), default=None)
        request = TraceRun(turned=frozenset(turnable), last_step=steps if first.limit else None)
        self.second = self._run("run it again and compare", request)
        self.parting = parting(first, self.second)
        self.suspects = sorted(
            [*_changing_seeds(first, self.second), *turnable], key=lambda source: source.kind
        )

    def inquire(self) -> Inquiry:
        control = self._trial("hold seeds and the order of sets", free=())
        again = self._trial("do the same again", free=())
        if parting(control, again):
            return self._located(Inquiry(control_agrees=False), control, again)

        suspects: Sequence[Source] = self.suspects
        differing = None  # a run that differs with just `suspects` let go
        while len(suspects) > 1:
            half = len(suspects) // 2
            differing = self._differing(control, suspects[:half])
            suspects = suspects[:half] if differing else suspects[half:]
        if suspects and (differing := differing or self._differing(control, suspects)):
            source = suspects[0]
            uses = [used.site for used in differing.all(SourceUsed) if used.source == source]
            site = source.site or next(iter(uses), None)
            return self._located(Inquiry(True, source, site), control, differing)
        return Inquiry(control_agrees=True)

    def _differing(self, control: Run, free: Sequence[Source]) -> Run | None:
        run = self._trial(f"let {len(free)} of {len(self.suspects)} suspects vary", free)
        return run if parting(control, run) else None

    def _located(self, inquiry: Inquiry, control: Run, other: Run) -> Inquiry:
        """Add the first call that gave other values, and the argument that brought them."""
        others = {call.call_id: call for call in _calls(other)}
        pairs = ((call, others.get(call.call_id, call)) for call in _calls(control))
        pair = next(((one, two) for one, two in pairs if one.results != two.results), None)
        if pair is None:
            return inquiry

        request = dataclasses.replace(self._request(free=()), describe=pair[0].call_id)
        reached = self._run("describe the first call that differs", request).last(Reached)
        if reached is None:
            return inquiry
        given = zip(reached.call.arguments, pair[0].arguments, pair[1].arguments, strict=False)
        tensor = next((argument for argument, one, two in given if one != two), None)
        call = dataclasses.replace(reached.call, occurrence=None)  # by itself it shows nothing
        return dataclasses.replace(inquiry, call=call, tensor=tensor)

    def _trial(self, purpose: str, free: Collection[Source]) -> Run:
        return self._run(purpose, self._request(free))

    def _request(self, free: Collection[Source]) -> TraceRun:
        step = self.parting.step if self.parting else None
        return TraceRun(
            held=frozenset(self.suspects).difference(free),
            turned=frozenset(free),
            in_detail=True,
            last_step=step and 2 * step + 2,  # chance may take longer another time
        )

    def _run(self, purpose: str, request: TraceRun) -> Run:
        hash_seed = HASH_SEEDS[Source(SourceKind.HASH_SEED) in request.turned]
        request = dataclasses.replace(request, excused=self._excused, hash_seed=hash_seed)
        env = {} if _fixes_hash_seed(self._runner) else {"PYTHONHASHSEED": hash_seed}
        return self._runner.run(purpose, [request], env=env)


def parting(one: Run, other: Run) -> Parting | None:
    """The weights decide, and then models' outputs. Without weights, the calls' results do."""
    weights = {(each.strand, each.step): each.checksum for each in other.all(WeightsTraced)}
    common = [each for each in one.all(WeightsTraced) if (each.strand, each.step) in weights]
    if steps := [each.step for each in common if each.checksum != weights[each.strand, each.step]]:
        return Parting(min(steps))

    checksums = _outputs if common else _results
    for strand in {call.call_id.strand for call in _calls(one)}:
        shorter, longer = sorted((checksums(one, strand), checksums(other, strand)), key=len)
        if not (known := set(longer)).issuperset(shorter):  # in whatever order they came
            return Parting(None, lasts=shorter[-1] not in known)
    return None


def _calls(run: Run) -> list[TracedCall]:
    return [call for event in run.all(CallsTraced) for call in event.calls]


def _results(run: Run, strand: str) -> list[int]:
    return [call.results for call in _calls(run) if call.call_id.strand == strand]


def _outputs(run: Run, strand: str) -> list[int]:
    events = (event for event in run.all(OutputsTraced) if event.strand == strand)
    return [checksum for event in events for checksum in event.checksums]


def late_seed(run: Run) -> Source | None:
    """If a line of the user's seeds PyTorch, but only after something has been drawn."""
    seedings = [met.source for met in run.all(SourceMet) if met.source.name == "torch.manual_seed"]
    drew = next(iter(run.all(DrewUnseeded)), None)
    if drew and drew.call.stack and any(source.library is None for source in seedings):
        return Source(SourceKind.LATE_SEED, drew.call.name, drew.call.stack[0], drew.call.library)
    return None


def _turnable(runner: Runner, first: Run) -> list[Source]:
    """What differs between the user's runs, though ours would have it the same."""
    sources = []
    if not _fixes_hash_seed(runner):
        met = [event.source for event in first.all(SourceMet)]
        sources += [source for source in met if source.kind == SourceKind.SET_ORDER]
        sources.append(Source(SourceKind.HASH_SEED))

    for ended in first.all(RepeatsEnded):
        if ended.seeds_torch:  # otherwise nobody expects the script to repeat
            sources += [Source(SourceKind.NO_SEED, name) for name in ended.unseeded_modules]
    if late := late_seed(first):
        sources.append(late)
    return list(dict.fromkeys(sources))


def _changing_seeds(first: Run, second: Run) -> list[Source]:
    def seeds(run: Run, source: Source) -> set[str]:
        return {event.seed for event in run.all(SourceMet) if event.source == source}

    met = dict.fromkeys(event.source for run in (first, second) for event in run.all(SourceMet))
    return [
        source
        for source in met
        if source.kind == SourceKind.FRESH_SEED
        or (source.kind == SourceKind.GIVEN_SEED and seeds(first, source) != seeds(second, source))
    ]


def _fixes_hash_seed(runner: Runner) -> bool:
    return str({**os.environ, **runner.env}.get("PYTHONHASHSEED")).isdecimal()
