"""The sine network that torch-ash's users put behind a grid, with its checkpoints' names."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

Activation = Callable[[Tensor], Tensor]


class SirenLayer(nn.Module):
    """sin(w0 * linear(x)), initialised as in Sitzmann et al., 2020."""

    def __init__(
        self,
        dim_in: int,
        dim_out: int,
        w0: float = 1.0,
        c: float = 6.0,
        is_first: bool = False,
        use_bias: bool = True,
        activation: Activation | None = None,
    ) -> None:
        super().__init__()
        self.w0, self.activation = w0, activation
        self.weight = nn.Parameter(torch.empty(dim_out, dim_in))
        self.bias = nn.Parameter(torch.empty(dim_out)) if use_bias else None
        bound = 1 / dim_in if is_first else math.sqrt(c / dim_in) / w0
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                nn.init.uniform_(parameter, -bound, bound)

    def forward(self, x: Tensor) -> Tensor:
        x = nn.functional.linear(x, self.weight, self.bias)
        return torch.sin(self.w0 * x) if self.activation is None else self.activation(x)


class SirenNet(nn.Module):
    """`num_layers` sine layers and a linear one. `mods` scales each hidden layer's output."""

    def __init__(
        self,
        dim_in: int,
        dim_hidden: int,
        dim_out: int,
        num_layers: int,
        w0: float = 1.0,
        w0_initial: float = 30.0,
        use_bias: bool = True,
        final_activation: Activation | None = None,
    ) -> None:
        super().__init__()
        self.num_layers, self.dim_hidden = num_layers, dim_hidden
        self.layers = nn.ModuleList(
            [SirenLayer(dim_in, dim_hidden, w0_initial, is_first=True, use_bias=use_bias)]
        )
        for _ in range(num_layers - 1):
            self.layers.append(SirenLayer(dim_hidden, dim_hidden, w0, use_bias=use_bias))
        last = nn.Identity() if final_activation is None else final_activation
        self.last_layer = SirenLayer(dim_hidden, dim_out, w0, use_bias=use_bias, activation=last)

    def forward(self, x: Tensor, mods: Tensor | tuple[Tensor | None, ...] | None = None) -> Tensor:
        scales = mods if isinstance(mods, tuple) else [mods] * self.num_layers
        for layer, scale in zip(self.layers, scales, strict=True):
            x = layer(x) if scale is None else layer(x) * scale
        return self.last_layer(x)
