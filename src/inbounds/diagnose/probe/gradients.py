"""Tell whose gradient a tensor of the backward pass is."""

import dataclasses
from typing import Any

from torch import Tensor

from inbounds._compat import backward_graph, operator_schemas
from inbounds.diagnose.model.findings import TensorInfo
from inbounds.diagnose.probe import places
from inbounds.diagnose.probe.calls import Call, operator_name, parameter_names
from inbounds.diagnose.probe.names import Names


def as_gradient(names: Names, call: Call, tensor: Tensor, role: str) -> TensorInfo:
    """Describe a call's output: in a backward pass, by the one input whose gradient it can be."""
    info = names.describe(tensor, role)
    node = backward_graph.current_node()
    if node is None:
        return info

    edges = node.next_functions  # one for each tensor that the forward call was given
    operator = places.forward_of(node)[1]
    fitting = [
        i
        for i, (producer, slot) in enumerate(edges)
        if producer is not None and _expects(names, producer, slot, info.shape)
    ]
    if len(fitting) > 1 and operator is not None and "backward" in call.name:
        fitting = [i for i in fitting if role == f"result {i + 1}"]
    if len(fitting) != 1:
        return info

    producer, slot = edges[fitting[0]]
    role = _input_role(node, operator, fitting[0])
    if hasattr(producer, "variable"):  # a leaf
        return dataclasses.replace(names.describe(producer.variable, role), gradient=True)

    lines = places.forward_of(producer)[0]
    known = names.matching(lambda other: _is_output(other, producer, slot))
    return dataclasses.replace(
        info,
        names=tuple(known),
        role=role,
        made_at=places.site_of(lines[0]) if lines else None,
        gradient=True,
    )


def _expects(names: Names, node: Any, slot: int, shape: tuple[int, ...]) -> bool:
    """Where the node cannot say what shape its gradient has, the tensor that it made may."""
    if (expected := backward_graph.gradient_shape(node, slot)) is not None:
        return expected == shape
    if hasattr(node, "variable"):
        return node.variable.shape == shape
    return bool(names.matching(lambda made: made.shape == shape and _is_output(made, node, slot)))


def _is_output(tensor: Tensor, node: Any, slot: int) -> bool:
    try:
        return tensor.grad_fn is node and tensor.output_nr == slot
    except RuntimeError:  # a view that was made without autograd, and changed since
        return False


def _input_role(node: Any, operator: Any, position: int) -> str:
    if operator is not None and _was_recorded_for(node, operator):
        parameters = operator_schemas.parameters(operator)
        named = zip(parameter_names(operator), parameters, strict=True)
        inputs = [name for name, parameter in named if parameter.takes_tensors]
        if len(inputs) == len(node.next_functions):
            return f"argument `{inputs[position]}` of {operator_name(operator)}"
    return f"input {position + 1} of the forward call"


def _was_recorded_for(node: Any, operator: Any) -> bool:
    """A custom autograd function's node is only followed by the operator, not made for it."""
    name = operator_name(operator).split("::")[1].replace("_", "")
    return node.name().lower().startswith(name)
