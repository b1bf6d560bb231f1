"""The parts of a report: lines, tensors, calls, the finding, and what each detector did."""

import math
from dataclasses import dataclass, field

# The values of `CallInfo.kind`.
OPERATOR = "operator"
EXTENSION = "extension"
TRITON_KERNEL = "Triton kernel"
RAW_KERNEL = "raw kernel"

# The values of `Check.status`.
CLEAR = "clear"
FOUND = "found"
NOT_CHECKED = "not checked"

# The values of `Samples.order`.
IN_ORDER = "in order"
ORDER_ASSUMED = "assumed"
ORDER_UNKNOWN = "unknown"


@dataclass(frozen=True)
class Site:
    """A line of code: its ``file``, ``line`` number, ``function`` and ``source``."""

    file: str
    line: int
    function: str
    source: str


@dataclass(frozen=True)
class Picture:
    """A tensor's values, as a grid that is small enough to draw.

    Attributes:
        rows: a character for each cell. ``0`` to ``9`` go from ``low`` to ``high``, ``n`` is NaN
            and ``i`` an infinity. A cell that covers many elements shows the most extreme.
        low: the smallest finite value.
        high: the largest.
        values: every element as text, if there are few.
        sampled: whether the tensor was so large that only some of its elements were read.
    """

    rows: tuple[str, ...]
    low: float
    high: float
    values: tuple[str, ...] = ()
    sampled: bool = False


def as_matrix(shape: tuple[int, ...]) -> tuple[int, int]:
    """The rows and columns that a picture divides: the first dimension above 1, and the rest."""
    sizes = [size for size in shape if size != 1]
    return (sizes[0], math.prod(sizes[1:])) if len(sizes) > 1 else (1, math.prod(sizes))


def flat_index(position: tuple[int, ...], shape: tuple[int, ...]) -> int | None:
    """An element's number in row-major order, or None if the shape has no such element."""
    if len(position) != len(shape):
        return None
    number = 0
    for index, size in zip(position, shape, strict=True):
        if not 0 <= index < size:
            return None
        number = number * size + index
    return number


@dataclass(frozen=True)
class Samples:
    """The samples of a ``DataLoader`` that a tensor holds.

    Attributes:
        indices: the index of each in the loader's data set.
        order: ``"in order"`` if the tensor's elements divide evenly among them, in this order;
            ``"assumed"`` if that is so unless a ``collate_fn`` reordered them; or ``"unknown"``.
        in_whole: if that data set is a ``Subset``, the index of each in the whole.
    """

    indices: tuple[int, ...]
    order: str = IN_ORDER
    in_whole: tuple[int, ...] = ()


@dataclass(frozen=True)
class TensorInfo:
    """A tensor, as its owner knows it.

    Attributes:
        names: the variables and attribute paths that lead to it, outermost first. May be empty.
        role: what it is to the call, such as ``"argument 2"``.
        shape: its shape.
        dtype: its dtype.
        device: where it is.
        made_at: the user's line that made it, if that was seen.
        gradient: if true, the tensor at fault is the gradient of the one described.
        made_by: the library's line that made it, if ``made_at`` called a library.
        module: the path of the ``nn.Module`` that was running then.
        samples: if it comes from a ``DataLoader``, which samples it holds.
        picture: its values, if they could be read.
    """

    names: tuple[str, ...]
    role: str
    shape: tuple[int, ...]
    dtype: str
    device: str
    made_at: Site | None
    gradient: bool = False
    made_by: Site | None = None
    module: str | None = None
    samples: Samples | None = None
    picture: Picture | None = field(default=None, compare=False, repr=False)

    @property
    def label(self) -> str:
        """Its first name, or else its role."""
        name = f"`{self.names[0]}`" if self.names else self.role
        return f"the gradient of {name}" if self.gradient else name

    def sample_at(self, position: tuple[int, ...] | None) -> int | None:
        """The data set's index of the sample that holds this element."""
        indices = self.samples.indices if self.samples else ()
        if len(indices) == 1:
            return indices[0]
        if not indices or (self.samples and self.samples.order == ORDER_UNKNOWN):
            return None
        number = None if position is None else flat_index(position, self.shape)
        return None if number is None else indices[number * len(indices) // math.prod(self.shape)]


@dataclass(frozen=True)
class CallInfo:
    """The call in which it went wrong.

    Attributes:
        name: the operator, extension function or kernel.
        kind: ``"operator"``, ``"extension"``, ``"Triton kernel"`` or ``"raw kernel"``.
        stack: the user's lines that led to it, innermost first.
        backward: whether it ran in a backward pass. ``stack`` then ends with the forward call's.
        arguments: its tensor arguments.
        module: the path of the innermost ``nn.Module`` that was running.
        library: the library's line that made the call, if the user's line called a library.
        step: the step under way, from 1: one more than the optimizer steps that had ended.
        rank: the process's rank, in a job that has several.
        occurrence: which of the watched calls with this name it was, from 1.
        strand: the process and thread that counted them. Empty for the script's main thread.
    """

    name: str
    kind: str
    stack: tuple[Site, ...]
    backward: bool
    arguments: tuple[TensorInfo, ...] = ()
    module: str | None = None
    library: Site | None = None
    step: int | None = None
    rank: int | None = None
    occurrence: int | None = None
    strand: str = ""


@dataclass(frozen=True)
class Finding:
    """One bug.

    Attributes:
        kind: the detector's name, such as ``"bad index"`` or ``"drift"``; or ``"crash"``, for a
            fault that no experiment could trace to a tensor.
        tensor: the offending tensor, if one was found.
        call: where it went wrong, if that is known.
        what: what happened, and the experiment that shows it.
        remedy: what to change.
        chapter: the chapter of the book to read.
        sure: false if an experiment that should have confirmed it did not.
        index: for a bad index, or one that leads out of bounds, the tensor that holds it.
        position: where the bad element is in ``index``, or else in ``tensor``.
        value: that element, as text.
        related: other lines that matter, each after a few words such as ``"freed at"``.
        step: the step under way, from 1. By default the call's.
        rank: the process's rank, in a job that has several. By default the call's.
        sample: the data set's index of the sample that holds the bad element.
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
    related: tuple[tuple[str, Site], ...] = ()
    step: int | None = None
    rank: int | None = None
    sample: int | None = None

    def __post_init__(self) -> None:
        holder = self.index or self.tensor
        implied = {
            "step": self.call.step if self.call else None,
            "rank": self.call.rank if self.call else None,
            "sample": holder.sample_at(self.position) if holder else None,
        }
        for name, value in implied.items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, value)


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
