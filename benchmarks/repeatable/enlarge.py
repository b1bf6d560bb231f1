"""OpInfo's samples have a few elements, and threads only collide over many.

So a sample is tiled: every axis of one length is repeated, in all of its tensors alike. Indices
keep their values, so each is then hit many times. Floats get some noise, so that their sums round.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only


class Arguments(NamedTuple):
    positional: tuple[Any, ...]
    named: dict[str, Any]

    def tensors(self) -> list[Tensor]:
        return [leaf for leaf in tree_leaves(tuple(self)) if isinstance(leaf, Tensor)]

    def changed(self, change: Any) -> "Arguments":
        return Arguments(*tree_map_only(Tensor, change, tuple(self)))

    def size(self) -> int:
        return max((tensor.numel() for tensor in self.tensors()), default=0)


def lengths_in(arguments: Arguments) -> Iterator[int]:
    """Those of the integer tensors first, since they are likely to be indices."""
    tensors = sorted(arguments.tensors(), key=Tensor.is_floating_point)
    yield from dict.fromkeys(length for tensor in tensors for length in tensor.shape if length)


def tiled(arguments: Arguments, length: int, elements: int, device: str) -> Arguments:
    """With about this many elements in the largest tensor that has an axis of that length."""
    factor = min(
        (elements / tensor.numel()) ** (1 / tensor.shape.count(length))
        for tensor in arguments.tensors()
        if length in tensor.shape and tensor.numel()
    )

    def tile(tensor: Tensor) -> Tensor:
        repeats = [max(int(factor), 2) if n == length else 1 for n in tensor.shape]
        large = (
            tensor.detach().to(device).repeat(repeats) if repeats else tensor.detach().to(device)
        )
        if large.is_floating_point() and large.dim():
            large = large * (1 - torch.rand_like(large) / 64)
        return large.requires_grad_(tensor.requires_grad)

    return arguments.changed(tile)
