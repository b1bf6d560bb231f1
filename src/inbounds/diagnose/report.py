"""The result of a diagnosis. It prints and stores itself, so it sits above `model` and `render`."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any

from inbounds.diagnose.model.findings import CallInfo, Check, Finding, Site, TensorInfo
from inbounds.diagnose.render.text import render

FORMAT = 1


@dataclass(frozen=True, repr=False)
class Report:
    """The result of :func:`diagnose`. It prints as the command's report.

    Attributes:
        command: the script, or ``-m`` and the module, and then the arguments.
        finding: the first bug found, or None.
        checks: what each detector did.
        notes: what else was seen, and what could not be watched.
        error: why the script could not be run to its end or its limit, if it could not.
        runs: the purpose and the seconds of each run of the script.
    """

    command: tuple[str, ...]
    finding: Finding | None
    checks: tuple[Check, ...]
    notes: tuple[str, ...]
    error: str | None
    runs: tuple[tuple[str, float], ...]

    @property
    def exit_code(self) -> int:
        """1 for a finding; otherwise 2 if the script could not be run, and 0 if it could."""
        return 1 if self.finding else 2 if self.error else 0

    @property
    def seconds(self) -> float:
        return sum(seconds for _, seconds in self.runs)

    def __repr__(self) -> str:
        return render(self.finding, self.checks, self.notes, self.error)

    def to_json(self) -> str:
        """What ``--json`` writes: these attributes, ``exit_code`` and a ``format`` number."""
        data = {"format": FORMAT, "exit_code": self.exit_code, **dataclasses.asdict(self)}
        return json.dumps(data, indent=1) + "\n"

    @staticmethod
    def from_json(text: str) -> "Report":
        """Read what :meth:`to_json` wrote."""
        data = json.loads(text)
        found = data.pop("format", None) if isinstance(data, dict) else None
        if found != FORMAT:
            raise ValueError(f"This is not a report of format {FORMAT}: its format is {found!r}.")
        del data["exit_code"]
        return _rebuilt(data, Report)


_CLASS_OF_FIELD = {
    "arguments": TensorInfo,
    "call": CallInfo,
    "checks": Check,
    "finding": Finding,
    "index": TensorInfo,
    "made_at": Site,
    "stack": Site,
    "tensor": TensorInfo,
}


def _rebuilt(value: Any, kind: type | None) -> Any:
    """Undo `asdict` and JSON."""
    if isinstance(value, list):
        return tuple(_rebuilt(item, kind) for item in value)
    if isinstance(value, dict):
        fields = {name: _rebuilt(item, _CLASS_OF_FIELD.get(name)) for name, item in value.items()}
        return kind(**fields) if kind else fields
    return value
