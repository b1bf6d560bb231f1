"""Save a call's tensors with their strides, their alignment and the memory that they share."""

import io
import keyword
import re
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from inbounds._base.strides import extent
from inbounds.diagnose.model.findings import TensorInfo
from inbounds.diagnose.probe import effects
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.tensors import alias
from inbounds.diagnose.repro.messages import TensorsSaved
from inbounds.diagnose.repro.spelling import Unspellable

MOST_BYTES = 256 << 20  # for all of a call's tensors
ALIGNMENT = 256  # bytes. No kernel asks for more
# The names that the script's `call` uses itself.
_TAKEN = ("torch", "triton", "folder", "extension", "saved", "result", "results", "each")


class Saved(NamedTuple):
    event: TensorsSaved
    variables: dict[int, str]  # by the `id` of a tensor


class _Stretch(NamedTuple):
    """The part of one storage that some views cover, in elements."""

    views: list[Tensor]
    start: int
    end: int

    @property
    def size(self) -> int:
        return (self.end - self.start) * self.views[0].element_size()


def save(call: Call, described: Sequence[TensorInfo]) -> Saved:
    """The smallest tensors are saved first. Those that do not fit become zeros."""
    variables: dict[int, str] = {}
    comments: dict[int, str] = {}
    for (role, tensor), info in zip(call.tensors(), described, strict=True):
        if not effects.is_readable(tensor):
            raise Unspellable(f"the memory of {info.label} has been freed")
        if id(tensor) not in variables:
            variables[id(tensor)] = _variable(role, taken=[*variables.values(), call.name])
            comments[id(tensor)] = _comment(tensor, info)

    stored: dict[str, Tensor] = {}
    values: dict[int, str] = {}
    room = MOST_BYTES
    for stretch in sorted(_stretches(effects.arguments(call)), key=lambda each: each.size):
        room -= stretch.size
        copy = _copy(stretch) if room >= 0 else None
        for view in stretch.views:
            name, layout = variables[id(view)], _layout(view, stretch)
            if copy is None:
                zeros = f"{stretch.end - stretch.start}, dtype={view.dtype}, device='{view.device}'"
                values[id(view)] = f"torch.zeros({zeros}).as_strided{layout}"
            else:
                stored[name], values[id(view)] = copy.as_strided(*layout), f'saved["{name}"]'

    data = io.BytesIO()
    torch.save(stored, data)
    event = TensorsSaved(
        data=data.getvalue(),
        lines=tuple(f"{name} = {values[i]}  # {comments[i]}" for i, name in variables.items()),
        written=tuple(dict.fromkeys(variables[id(each)] for each in effects.changed(call))),
        left_out=tuple(name for name in variables.values() if name not in stored),
        uses_gpu=torch.cuda.is_initialized(),
    )
    return Saved(event, variables)


def _stretches(tensors: Sequence[Tensor]) -> list[_Stretch]:
    """A batch may be a view of a whole data set, and only the batch is handed on."""
    sharing: dict[object, list[Tensor]] = {}
    for tensor in {id(tensor): tensor for tensor in tensors}.values():
        sharing.setdefault((id(tensor.untyped_storage()), tensor.dtype), []).append(tensor)

    stretches = []
    for views in sharing.values():
        start = min(int(view.storage_offset()) for view in views)
        start -= start % (ALIGNMENT // views[0].element_size())
        end = max(int(view.storage_offset()) + extent(view) for view in views)
        stretches.append(_Stretch(views, start, end))
    return stretches


def _copy(stretch: _Stretch) -> Tensor:
    return (
        alias(stretch.views[0])
        .as_strided([stretch.end - stretch.start], [1], stretch.start)
        .clone()
    )


def _layout(view: Tensor, stretch: _Stretch) -> tuple[tuple[int, ...], tuple[int, ...], int]:
    return tuple(view.shape), view.stride(), int(view.storage_offset()) - stretch.start


def _variable(role: str, taken: Sequence[str]) -> str:
    """The parameter's name, where it has one."""
    named = re.fullmatch(r"argument `([A-Za-z]\w*)`", role, flags=re.ASCII)
    name = stem = named[1] if named else "tensor"
    number = 1
    while name in taken or name in _TAKEN or keyword.iskeyword(name):
        number += 1
        name = f"{stem}_{number}"
    return name


def _comment(tensor: Tensor, info: TensorInfo) -> str:
    """`ascii` keeps a name of the user's on its line, whatever it holds."""
    dtype = str(tensor.dtype).removeprefix("torch.")
    known_as = f", from {info.names[0][:80]!a}" if info.names else ""
    return f"{tuple(tensor.shape)} {dtype} on {tensor.device}{known_as}"
