"""The one way in which anything gets into `torch.ops.inbounds`."""

from collections.abc import Callable
from typing import Any

import torch


def register(
    name: str,
    schema: str,
    *,
    implementation: Callable[..., Any],
    fake: Callable[..., Any],
    save: Callable[..., None] | None = None,
    derivative: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """Define `inbounds::<name>`, and return it. Saved programs rely on its name and its schema.

    Args:
        name: the operator's name.
        schema: its arguments and results, as in "(Tensor x, int n) -> Tensor".
        implementation: computes it, on any device.
        fake: makes empty results of the right shapes, for the compiler.
        save: `save(ctx, inputs, output)` keeps what `derivative` needs.
        derivative: `derivative(ctx, *grads)` returns a gradient, or None, for each argument.
    """
    qualified = f"inbounds::{name}"
    torch.library.define(qualified, schema, tags=(torch.Tag.pt2_compliant_tag,))
    torch.library.impl(qualified, "default", implementation)
    torch.library.register_fake(qualified, fake)
    if derivative is not None:
        torch.library.register_autograd(qualified, derivative, setup_context=save)
    return getattr(torch.ops.inbounds, name).default
