"""What the contract needs to know about an operator."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from tests.support import assert_close, evaluate, seeded


@dataclass(frozen=True)
class Problem:
    name: str
    # Each input's shape. The first is the data and the second the coordinates. None is the batch.
    shapes: dict[str, tuple]
    bind: Callable  # (batch, device, backend) -> function of the inputs
    truth: Callable
    spread: float = 2.0  # of the coordinates
    centre: float = 0.0
    lattice: float = 1.0  # coordinates that are multiples of this fall on pixels or borders
    roundings: int = 1  # how often a half result is rounded on its way
    # What NaN, inf, -inf, 1e30 and -1e30 must act as. None is "NaN, and so no sample at all".
    # An operator that has no coordinates gives None in place of the tuple.
    wild: tuple | None = (1000.0,) * 5
    scatters: bool = True  # whether its reference's backward pass sums rows, with `put_rows`

    def __str__(self):
        return self.name

    def inputs(self, batch=2, dtype=torch.float32, device="cpu", on_lattice=False):
        """Seeded inputs. Coordinates have few bits, so float32 puts them in float64's cells."""
        tensors = [
            seeded(*(batch if n is None else n for n in shape), seed=10 + index)
            for index, shape in enumerate(self.shapes.values())
        ]
        coordinates = tensors[1] * self.spread + self.centre
        if on_lattice:
            tensors[1] = (coordinates / self.lattice).round() * self.lattice
        else:
            tensors[1] = (coordinates * 64).round() / 64 + 1 / 512
        return [tensor.to(device, dtype) for tensor in tensors]

    def on(self, target, batch=2):
        return self.bind(batch, target.device, target.backend)

    @property
    def batched(self):
        return [shape[0] is None for shape in self.shapes.values()]


def joined(function):
    """Several outputs as one tensor, side by side. Each gets a gradient with its own storage."""

    def call(*inputs, **options):
        return torch.cat([out * 1 for out in function(*inputs, **options)], 1)

    return call


def stateless(function):
    return lambda batch, device, backend: partial(function, backend=backend)


def huge_batch(function, data_shape, coordinates_shape, spread):
    """A check that a batch's last image, past 2^31 elements, is as it is alone."""

    def check():
        batch = 2**31 // torch.Size(data_shape).numel() + 1
        shapes = (data_shape, coordinates_shape)
        inputs = [torch.randn(batch, *shape, device="cuda", dtype=torch.half) for shape in shapes]
        inputs[1] *= spread
        grad = torch.randn_like(function(*inputs))
        last = [result[-1:].clone() for result in evaluate(function, inputs, grad)]
        assert all(result.any() for result in last)
        assert_close(last, evaluate(function, [t[-1:] for t in inputs], grad[-1:]), roundings=3)

    return check
