"""The GPU memory that a call reads and writes."""

from typing import Any, NamedTuple

from torch import Tensor, UntypedStorage

from inbounds._base.strides import extent
from inbounds.diagnose.probe import effects, gpu
from inbounds.diagnose.probe.calls import Call, results_of


class Span(NamedTuple):
    """A range of addresses."""

    start: int
    end: int

    @classmethod
    def of_storage(cls, storage: UntypedStorage) -> "Span":
        return cls(storage.data_ptr(), storage.data_ptr() + storage.nbytes())

    @classmethod
    def of_tensor(cls, tensor: Tensor) -> "Span":
        return cls(tensor.data_ptr(), tensor.data_ptr() + extent(tensor) * tensor.element_size())

    def meets(self, other: "Span") -> bool:
        return other.start < self.end and self.start < other.end


class Access(NamedTuple):
    role: str
    tensor: Tensor
    writes: bool  # as far as is known: nothing says which arguments another's kernel writes


def of(call: Call, result: Any) -> list[Access]:
    """Allocating memory neither reads nor writes it."""
    if call.name.startswith(("aten::empty", "aten::new_empty", "aten::record_stream")):
        return []
    results = results_of(result)
    written = {id(tensor) for _, tensor in results}
    if not call.is_third_party:  # an optimizer's `_foreach_add_` returns nothing
        written.update(map(id, effects.changed(call)))
    arguments = call.tensors() if call.uses_values else []
    given = {id(tensor) for _, tensor in arguments}
    found = [Access(role, tensor, id(tensor) in written) for role, tensor in arguments]
    found += [Access(role, tensor, True) for role, tensor in results if id(tensor) not in given]
    return [access for access in found if gpu.holds(access.tensor) and access.tensor.numel()]
