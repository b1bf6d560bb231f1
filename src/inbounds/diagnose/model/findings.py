"""The parts of a report: lines, tensors, calls, the finding, and what each detector did."""

from dataclasses import dataclass

# The values of `CallInfo.kind`.
OPERATOR = "operator"
EXTENSION = "extension"
TRITON_KERNEL = "Triton kernel"
RAW_KERNEL = "raw kernel"

# The values of `Check.status`.
CLEAR = "clear"
FOUND = "found"
NOT_CHECKED = "not checked"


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
