"""What a diagnosis found, as data and as JSON."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any

from inbounds.diagnose.text import render

FORMAT = 1
WRONG_DEVICE, OUT_OF_BOUNDS, BAD_INDEX, DRIFT = DETECTORS = (
    "wrong device", "out of bounds", "bad index", "drift",
)  # fmt: skip
CRASH = "crash"


@dataclass(frozen=True)
class Site:
    """A line of the user's code: its ``file``, ``line`` number, ``function`` and ``source``."""

    file: str
    line: int
    function: str
    source: str


@dataclass(frozen=True)
class TensorInfo:
    """A tensor, as its owner knows it.

    Attributes:
        names: the variables and attribute paths that lead to it, outermost first. May be empty.
        role: what it is to the call, such as ``"argument 2"``.
        shape: its shape.
        dtype: its dtype.
        device: where it is.
        made_at: the line that made it, if that was seen.
        gradient: if true, the tensor at fault is the gradient of the one described.
    """

    names: tuple[str, ...]
    role: str
    shape: tuple[int, ...]
    dtype: str
    device: str
    made_at: Site | None
    gradient: bool = False

    @property
    def label(self) -> str:
        """Its first name, or else its role."""
        name = f"`{self.names[0]}`" if self.names else self.role
        return f"the gradient of {name}" if self.gradient else name


@dataclass(frozen=True)
class CallInfo:
    """The call in which it went wrong.

    Attributes:
        name: the operator, extension function or kernel.
        kind: ``"operator"``, ``"extension"``, ``"Triton kernel"`` or ``"raw kernel"``.
        stack: the user's lines that led to it, innermost first.
        backward: whether it ran in a backward pass. ``stack`` then ends with the forward call's.
        arguments: its tensor arguments.
    """

    name: str
    kind: str
    stack: tuple[Site, ...]
    backward: bool
    arguments: tuple[TensorInfo, ...] = ()


@dataclass(frozen=True)
class Finding:
    """One bug.

    Attributes:
        kind: ``"wrong device"``, ``"out of bounds"``, ``"bad index"`` or ``"drift"``; or
            ``"crash"``, for a fault that no experiment could trace to a tensor.
        tensor: the offending tensor, if one was found.
        call: where it went wrong, if that is known.
        what: what happened, and the experiment that shows it.
        remedy: what to change.
        chapter: the chapter of the book to read.
        sure: false if an experiment that should have confirmed it did not.
        index: for a bad index, or one that leads out of bounds, the tensor that holds it.
        position: where it is in that tensor.
        value: the index itself, as text.
    """

    kind: str
    tensor: TensorInfo | None
    call: CallInfo | None
    what: str
    remedy: str
    chapter: str
    sure: bool = True
    index: TensorInfo | None = None
    position: tuple[int, ...] | None = None
    value: str | None = None


@dataclass(frozen=True)
class Check:
    """What one detector did.

    Attributes:
        detector: its name.
        status: ``"clear"``, ``"found"`` or ``"not checked"``.
        detail: how much it saw, or why it did not look.
    """

    detector: str
    status: str
    detail: str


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
        return render(self)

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
        return rebuilt(data, Report)


_NESTED = {
    "finding": Finding, "checks": Check, "call": CallInfo, "stack": Site, "made_at": Site,
    "tensor": TensorInfo, "index": TensorInfo, "arguments": TensorInfo,
}  # fmt: skip


def rebuilt(value: Any, kind: type | None = None) -> Any:
    """Undo `asdict` and JSON. A field's name tells its class."""
    if isinstance(value, list):
        return tuple(rebuilt(item, kind) for item in value)
    if isinstance(value, dict):
        fields = {name: rebuilt(item, _NESTED.get(name)) for name, item in value.items()}
        return kind(**fields) if kind else fields
    return value
