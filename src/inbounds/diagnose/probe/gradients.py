"""Tell whose gradient a tensor of the backward pass is."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from inbounds.diagnose.probe import places
from inbounds.diagnose.probe.calls import Call, parameters_of
from inbounds.diagnose.probe.names import Names
from inbounds.diagnose.report import TensorInfo


def as_gradient(names: Names, call: Call, tensor: Tensor, role: str) -> TensorInfo:
    """Describe a call's output: in a backward pass, by the one input whose gradient it can be."""
    info = names.describe(tensor, role)
    node = torch._C._current_autograd_node()
    edges = list(getattr(node, "next_functions", ()))
    fitting = [
        i for i, (edge, slot) in enumerate(edges)
        if edge is not None and tuple(edge._input_metadata[slot].shape) == info.shape
    ]  # fmt: skip
    operator = places.forward_of(node)[1] if node else None
    if len(fitting) > 1 and operator is not None and "backward" in call.name:
        fitting = [i for i in fitting if role == f"result {i + 1}"]
    if len(fitting) != 1:
        return info

    edge, slot = edges[fitting[0]]
    inputs = [] if operator is None else _tensor_parameters(operator)
    role = f"input {fitting[0] + 1} of the forward call"
    if operator and len(inputs) == len(edges) and _recorded_for(node, operator):
        role = f"argument `{inputs[fitting[0]]}` of {operator.name().split('.')[0]}"
    if hasattr(edge, "variable"):
        return dataclasses.replace(names.describe(edge.variable, role), gradient=True)
    lines = places.forward_of(edge)[0]
    known = names.matching(lambda tensor: tensor.grad_fn is edge and tensor.output_nr == slot)
    return dataclasses.replace(
        info, names=tuple(known), role=role,
        made_at=places.site_of(lines[0]) if lines else None, gradient=True,
    )  # fmt: skip


def _tensor_parameters(operator: Any) -> list[str]:
    arguments = zip(parameters_of(operator), operator._schema.arguments, strict=True)
    return [name for name, argument in arguments if "Tensor" in str(argument.type)]


def _recorded_for(node: Any, operator: Any) -> bool:
    """A custom autograd function's node is only followed by the operator, not made for it."""
    name = operator.name().split("::")[1].split(".")[0].replace("_", "")
    return node.name().lower().startswith(name)
