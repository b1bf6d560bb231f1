"""The backward pass of padding by reflection and by replication, in one to three dimensions."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from inbounds.aten.axes import Rule
from inbounds.aten.gather import Mapping, gather_gradient


def _backward(rule: Rule, grad: Tensor, input: Tensor, padding: Sequence[int]) -> Tensor:
    if grad.is_complex():
        parts = torch.view_as_real(grad.resolve_conj()).unbind(-1)
        return torch.complex(*[_backward(rule, part, input, padding) for part in parts])
    mappings = [Mapping(rule, before) for before in reversed(padding[::2])]
    return gather_gradient(grad, input, mappings).contiguous()


reflection_backward = functools.partial(_backward, Rule("reflect"))
replication_backward = functools.partial(_backward, Rule("replicate"))
