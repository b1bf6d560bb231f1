"""The result of a diagnosis. It prints and stores itself, so it sits above `model` and `render`."""

import dataclasses
import json
from dataclasses import dataclass

from inbounds.diagnose.model import loading
from inbounds.diagnose.model.bounds import bounded
from inbounds.diagnose.model.circumstances import Coverage, Environment, Repro
from inbounds.diagnose.model.findings import (
    CLEAR,
    FOUND,
    NOT_CHECKED,
    CallInfo,
    Check,
    Finding,
    Site,
    TensorInfo,
)
from inbounds.diagnose.render import page, text

# Released programs and pickles find a report's parts in this module.
__all__ = ["FORMAT", "CallInfo", "Check", "Finding", "Report", "Site", "TensorInfo"]

FORMAT = 1


@dataclass(frozen=True, repr=False)
class Report:
    """The result of :func:`diagnose`. It prints as the command's report, also in a notebook.

    Attributes:
        command: the script, or ``-m`` and the module, and then the arguments.
        finding: the first bug found, or None.
        checks: what each detector did.
        notes: what else was seen, and what could not be watched.
        error: why the script could not be run to its end or its limit, if it could not.
        runs: the purpose and the seconds of each run of the script.
        coverage: how much of the script was seen.
        environment: the versions and the GPU.
        limits: the name and value of each limit that was in force.
        strict: whether anything that was left out makes ``exit_code`` 3.
        repro: what came of ``--repro``, if it was asked for.
    """

    command: tuple[str, ...]
    finding: Finding | None
    checks: tuple[Check, ...]
    notes: tuple[str, ...]
    error: str | None
    runs: tuple[tuple[str, float], ...]
    coverage: Coverage | None = None
    environment: Environment | None = None
    limits: tuple[tuple[str, float], ...] = ()
    strict: bool = False
    repro: Repro | None = None

    def __post_init__(self) -> None:
        for name in ("finding", "checks", "notes", "error", "coverage", "repro"):
            object.__setattr__(self, name, bounded(getattr(self, name), name))

    @property
    def exit_code(self) -> int:
        """1 for a finding, 2 if the script failed, 3 if ``strict`` and ``left_out``, or else 0."""
        if self.finding:
            return 1
        if self.error:
            return 2
        return 3 if self.strict and self.left_out else 0

    @property
    def left_out(self) -> tuple[str, ...]:
        """A few words for each thing that was unchecked or cut short. Empty if all was seen."""
        parts = []
        if self.coverage:
            parts += ["later calls"] if self.coverage.stopped_by else []
            parts += self.coverage.left_out
        parts += [check.detector for check in self.checks if check.status == NOT_CHECKED]
        return tuple(dict.fromkeys(parts))

    @property
    def seconds(self) -> float:
        return sum(seconds for _, seconds in self.runs)

    def __repr__(self) -> str:
        return text.render(self)

    def _repr_html_(self) -> str:
        return page.fragment(self)

    def to_html(self) -> str:
        """What ``--html`` writes: one page that needs no other file, with the tensor drawn."""
        return page.document(self)

    def to_json(self) -> str:
        """What ``--json`` writes: these attributes, ``exit_code`` and a ``format`` number."""
        data = {"format": FORMAT, "exit_code": self.exit_code, **dataclasses.asdict(self)}
        return json.dumps(data, indent=1) + "\n"

    @staticmethod
    def from_json(text: str | bytes) -> "Report":
        """Read what :meth:`to_json` wrote, in this release or an earlier one.

        Raises:
            ValueError: if it is no such report, or a damaged one. The message names the field.
        """
        try:
            data = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"This is not a report, or not a whole one: {error}.") from None

        found = data.pop("format", None) if isinstance(data, dict) else None
        if found != FORMAT:
            raise ValueError(f"This is not a report of format {FORMAT}: its format is {found!r}.")

        loading.rebuilt(data.pop("exit_code", 0), int, "exit_code")  # it follows from the rest
        report: Report = loading.rebuilt(data, Report)
        for number, check in enumerate(report.checks):
            if check.status not in (CLEAR, FOUND, NOT_CHECKED):
                complaint = f"should be {CLEAR!r}, {FOUND!r} or {NOT_CHECKED!r}"
                loading.damaged(f"checks[{number}].status", complaint)
        return report
