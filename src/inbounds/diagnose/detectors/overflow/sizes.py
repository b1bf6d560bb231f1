"""Which tensors 32 bits cannot span. For the observers only."""

from torch import Tensor

from inbounds._base.strides import extent
from inbounds.diagnose.detectors.overflow.messages import LIMIT, TooLarge
from inbounds.diagnose.model.findings import TRITON_KERNEL, TensorInfo
from inbounds.diagnose.probe import gpu
from inbounds.diagnose.probe.calls import Call


def is_in_large_storage(tensor: Tensor) -> bool:
    """A kernel that is given a small view may reach the rest of the storage from it."""
    return tensor.untyped_storage().nbytes() > LIMIT and gpu.holds(tensor)


def is_large(tensor: Tensor) -> bool:
    return is_in_large_storage(tensor) and extent(tensor) * tensor.element_size() > LIMIT


def largest_in_launch(call: Call) -> tuple[str, Tensor] | None:
    """The role and the tensor, if it is a Triton kernel's. Those count offsets in elements."""
    if call.kind != TRITON_KERNEL:
        return None
    large = [entry for entry in call.tensors() if _stored(entry[1]) > LIMIT and gpu.holds(entry[1])]
    return max(large, key=lambda entry: extent(entry[1]), default=None)


def describe(tensor: Tensor, info: TensorInfo) -> TooLarge:
    if not is_large(tensor):
        unit, size = _unit(tensor, _stored(tensor))
        return TooLarge(info, _stored(tensor) * size, unit, subject="Its storage")

    unit, size = _unit(tensor, extent(tensor))
    step = tensor.stride(0) * size
    rows = (LIMIT - 1) // step if step else 0
    splits = 0 < rows < len(tensor) and info.shape == tensor.shape
    return TooLarge(info, extent(tensor) * size, unit, rows if splits else None)


def _stored(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def _unit(tensor: Tensor, elements: int) -> tuple[str, int]:
    return ("elements", 1) if elements >= LIMIT else ("bytes", tensor.element_size())
