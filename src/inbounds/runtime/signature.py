"""An operator's arguments and outputs, and the schemas that follow from them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch


class Output(NamedTuple):
    """What an operator's check says about one of its outputs."""

    shape: tuple[int, ...]
    dtype: torch.dtype


class Signature:
    """Tensors come before the other arguments, and differentiable ones first of all.

    Args:
        differentiable: the schema of each argument that can have a gradient, as in "Tensor input".
        constants: the same for the other arguments.
        outputs: how many differentiable outputs there are.
        index_outputs: how many integer outputs follow them.
    """

    def __init__(
        self,
        differentiable: Sequence[str],
        constants: Sequence[str] = (),
        outputs: int = 1,
        index_outputs: int = 0,
    ) -> None:
        arguments = [*differentiable, *constants]
        self.tensor_names = [entry.split()[1] for entry in arguments if entry.startswith("Tensor")]
        self.grad_names = [f"grad{index or ''}" for index in range(outputs)]
        self.inputs, self.tensors = len(differentiable), len(self.tensor_names)
        self.outputs, self.all_outputs = outputs, outputs + index_outputs

        self.forward_schema = _schema(arguments, self.all_outputs)
        # `wanted` has one bit for each input. The gradient of any other comes back empty.
        grads = [f"Tensor {name}" for name in self.grad_names]
        self.backward_schema = _schema([*grads, *arguments, "int wanted"], self.inputs)


def _schema(arguments: Sequence[str], results: int) -> str:
    return f"({', '.join(arguments)}) -> ({', '.join(['Tensor'] * results)})"
