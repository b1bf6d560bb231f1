"""The note on a tensor's memory that says where its NaN or infinity began."""

from collections.abc import Iterable
from typing import NamedTuple

from torch import Tensor

from inbounds.diagnose.model.findings import CallInfo
from inbounds.diagnose.model.plan import CallId
from inbounds.diagnose.probe import places

_NOTE = "_inbounds_non_finite"


class Moment(NamedTuple):
    """A call, kept cheaply and without its tensors."""

    call_id: CallId
    name: str
    kind: str
    place: places.Place

    def described(self) -> CallInfo:
        return places.call_at(self.name, self.kind, self.place)


class Mark(NamedTuple):
    source: Moment
    has_nan: bool = False
    is_mask: bool = False  # infinities that were put there on purpose
    was_handed_in: bool = False
    mask: Moment | None = None
    became_nan: Moment | None = None
    is_loss: bool = False  # it has been through a loss function
    may_be_loss: bool = False  # it has been a single number with a gradient


def read(tensor: Tensor) -> Mark | None:
    return getattr(tensor.untyped_storage(), _NOTE, None)


def write(tensor: Tensor, mark: Mark) -> None:
    vars(tensor.untyped_storage())[_NOTE] = mark


def erase(tensor: Tensor) -> None:
    """Unless it is only a part of its memory, whose other parts may still need the mark."""
    storage = tensor.untyped_storage()
    if hasattr(storage, _NOTE) and tensor.numel() * tensor.element_size() >= storage.nbytes():
        del vars(storage)[_NOTE]


def worst(marks: Iterable[Mark]) -> Mark | None:
    """The likeliest to have spoiled a result: a NaN, then an infinity that nobody asked for."""
    return max(marks, key=lambda mark: (mark.has_nan, not mark.is_mask), default=None)
