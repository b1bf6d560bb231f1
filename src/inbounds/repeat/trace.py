"""What one process saw, and the lines of JSON in which that is kept.

| Line | Holds |
|---|---|
| `["process", name, ranks, environment]` | who is writing, and how many ranks the job has |
| `["names", [name, ...]]` | the names of a group's tensors. Groups refer to these lists by number |
| `["step", [group, ...]]` | one optimizer step |
| `["call", [group, ...]]` | a model's call or a backward pass, while there is no optimizer |
| `["note", text]` | something that could not be seen |
"""

import base64
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from inbounds._base.backports import StrEnum

MARK_BYTES = 2


class Kind(StrEnum):
    """In the order in which a difference spreads."""

    START = "start"  # the weights before the step
    MODEL = "model"  # all of a model's weights, frozen ones too, when it is first called
    INPUT = "input"
    GENERATOR = "generator"  # used before a model was called
    DRAW = "draw"  # one that was used in the call, or after it
    OUTPUT = "output"
    LOSS = "loss"
    GRADIENT = "gradient"
    WEIGHT = "weight"
    BUFFER = "buffer"


class Group(NamedTuple):
    """Some tensors. The digest decides whether they differ, and the short marks say which do."""

    kind: Kind
    names: tuple[str, ...]
    digest: str
    marks: str  # in base 64. Empty if the group before it of the same tensors has them
    value: str = ""  # of a loss

    def differing_names(self, other: "Group") -> list[str]:
        """None, if the marks cannot tell."""
        ours, theirs = base64.b64decode(self.marks), base64.b64decode(other.marks)
        if len(ours) != len(theirs) or len(self.names) == 1:
            return list(self.names) if len(self.names) == 1 else []
        parts = [slice(i * MARK_BYTES, (i + 1) * MARK_BYTES) for i in range(len(self.names))]
        return [
            name for name, part in zip(self.names, parts, strict=True) if ours[part] != theirs[part]
        ]


Step = list[Group]


@dataclass
class Trace:
    name: str = ""
    ranks: int = 1
    environment: dict[str, str] = field(default_factory=dict)
    optimizer_steps: list[Step] = field(default_factory=list)
    calls: list[Step] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    lines: list[Any] = field(default_factory=list)
    _names: list[tuple[str, ...]] = field(default_factory=list)
    _marks: dict[str, str] = field(default_factory=dict)  # of weights, by digest

    @property
    def steps(self) -> list[Step]:
        """What is compared."""
        return self.optimizer_steps or self.calls

    @property
    def unit(self) -> str:
        return "step" if self.optimizer_steps else "call"

    def add(self, line: Any) -> None:
        """Raises ValueError for what is not such a line."""
        match line:
            case ["process", str(name), int(ranks), dict(environment)]:
                self.name, self.ranks, self.environment = name, ranks, environment
            case ["names", list(names)]:
                self._names.append(tuple(map(str, names)))
            case ["step", list(groups)]:
                self.optimizer_steps.append([self._group(group) for group in groups])
            case ["call", list(groups)]:
                self.calls.append([self._group(group) for group in groups])
            case ["note", str(note)]:
                self.notes.append(note)
            case _:
                raise ValueError(f"{str(line)[:60]} is not a line of a trace")
        self.lines.append(line)

    def _group(self, fields: Any) -> Group:
        match fields:
            case [str(kind), int(names), str(digest), str(marks), str(value)]:
                if 0 <= names < len(self._names):
                    base64.b64decode(marks, validate=True)
                    marks = (
                        self._marks.setdefault(digest, marks)
                        if marks
                        else self._marks.get(digest, "")
                    )
                    return Group(Kind(kind), self._names[names], digest, marks, value)
        raise ValueError(f"{str(fields)[:60]} is not a group of tensors")
