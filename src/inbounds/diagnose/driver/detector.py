"""What a detector is to the search: what it is given, and what it may answer."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field

from inbounds.diagnose.driver.runs import Run, Runner
from inbounds.diagnose.model.events import Failure
from inbounds.diagnose.model.findings import Finding
from inbounds.diagnose.model.plan import Request


@dataclass
class Evidence:
    """What the search has so far. A detector may start more runs, and add to the rest."""

    runner: Runner
    first_run: Run
    notes: list[str] = field(default_factory=list)
    # The faults that runs have met. If no detector explains one, the first is reported as a crash.
    faults: list[Failure] = field(default_factory=list)


@dataclass(frozen=True)
class Found:
    """A bug.

    Attributes:
        also: the names of other detectors that it answers, so that they are not listed as clear.
        unless_explained: it may be a symptom. It is used only if provoking faults finds nothing.
    """

    finding: Finding
    also: tuple[str, ...] = ()
    unless_explained: bool = False


@dataclass(frozen=True)
class Clear:
    """Nothing was wrong, as far as this run went."""

    run: Run
    remark: str = ""


@dataclass(frozen=True)
class Unchecked:
    reason: str


@dataclass(frozen=True)
class Inconclusive:
    """A call failed in a way that may be this detector's, but no replay named a tensor."""


@dataclass(frozen=True)
class NotReached:
    """The search was bound to end before this detector could look."""


Verdict = Found | Clear | Unchecked | Inconclusive | NotReached


class Stage(enum.IntEnum):
    """The search goes through these in order, so that the cheapest detectors come first."""

    FIRST_RUN = 1  # reads the first run, and replays it only if it failed
    PROVOKE = 2  # has runs of its own, which make a hidden fault happen
    NO_FAULT = 3  # has runs of its own, which are of no use if the script faults


@dataclass(frozen=True)
class Detector:
    """A row of `detectors/table.py`.

    Attributes:
        name: its name in a report, and the kind of its findings.
        explain: judges the evidence.
        stage: when it has its turn.
        looks_for: at the first stage, its words in the first run's progress line.
        first_run: the observers that it adds to the first run, which all detectors share.
        needs_gpu: whether to pass over it for a script that uses no GPU.
        skip_name: what `--skip` calls it, if it may be left out.
        is_rare: so few scripts can have its bug that a report lists it only when it finds one.
    """

    name: str
    explain: Callable[[Evidence], Verdict]
    stage: Stage
    looks_for: str = ""
    first_run: tuple[Request, ...] = ()
    needs_gpu: bool = False
    skip_name: str | None = None
    is_rare: bool = False
