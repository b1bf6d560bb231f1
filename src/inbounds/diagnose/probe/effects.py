"""Which tensors a call is given, and which hold what it has computed."""

import functools
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from inbounds._base.strides import extent
from inbounds._compat import operator_schemas
from inbounds.diagnose.probe import gpu
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.tensors import tensors_in

# Forward calls whose later results are notes for the backward pass, and may hold anything.
_WITH_SCRATCH = ("attention", "ctc_loss", "rnn")
_BATCH_NORMS = ("aten::native_batch_norm", "aten::cudnn_batch_norm", "aten::miopen_batch_norm")


def arguments(call: Call) -> list[Tensor]:
    """In the order of `call.tensors()`."""
    return list(tensors_in((*call.args, *call.kwargs.values())))


def changed(call: Call) -> list[Tensor]:
    """The arguments that it may have written: any, unless it is one of PyTorch's operators."""
    if call.is_third_party:
        return [tensor for tensor in arguments(call) if is_readable(tensor)]

    given = [
        call.args[position] if position < len(call.args) else call.kwargs.get(name)
        for position, name in _written_parameters(call.operator)
    ]
    return [*tensors_in(given), *running_statistics(call)]


def running_statistics(call: Call) -> list[Tensor]:
    """Batch norm updates them while it trains, though its schema does not say so."""
    is_training = call.name in _BATCH_NORMS and call.args[5]
    return list(tensors_in(call.args[3:5])) if is_training else []


def results(call: Call, result: Any) -> list[Tensor]:
    tensors = list(tensors_in(result))
    return tensors[:1] if _returns_scratch(call.name) else tensors


def written(call: Call, result: Any) -> list[Tensor]:
    """Its results and the arguments that it may have changed, each once."""
    return list({id(each): each for each in (*results(call, result), *changed(call))}.values())


def wait_for(call: Call) -> None:
    """Its results are about to be read, and a copy to the host may still be under way."""
    if call.name in (operator_schemas.TO_COPY, "aten::copy_"):
        gpu.fault()


def allocates_only(name: str) -> bool:
    """Whether this operator of PyTorch's returns memory that it has not written."""
    return is_empty(name) or name.startswith(("aten::resize", "aten::set_"))


def is_empty(name: str) -> bool:
    """Whether this is `torch.empty`, or one of its kin."""
    return name.startswith(("aten::empty", "aten::new_empty"))


def is_readable(tensor: Tensor) -> bool:
    """A storage can be freed or shrunk under its tensor."""
    end = (tensor.storage_offset() + extent(tensor)) * tensor.element_size()
    return bool(end <= tensor.untyped_storage().nbytes())


@functools.cache
def _written_parameters(operator: Any) -> Sequence[tuple[int, str]]:
    parameters = enumerate(operator_schemas.parameters(operator))
    return [(position, each.name) for position, each in parameters if each.is_written]


@functools.cache
def _returns_scratch(name: str) -> bool:
    is_forward = name.startswith("aten::") and "backward" not in name
    return is_forward and any(word in name for word in _WITH_SCRATCH)
