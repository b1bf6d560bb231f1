"""An operator's autograd: first derivatives from its kernels, and the rest from its reference."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from inbounds._base.errors import ArgumentError
from inbounds._compat.autograd import executes_every_node, has_tangent, quick_apply, will_execute
from inbounds.runtime.autocast import without_autocast
from inbounds.runtime.backends import is_plain_eager, is_unwatched
from inbounds.runtime.launchers import Launchers, only_wanted
from inbounds.runtime.registration import register

Gradients = tuple[Tensor | None, ...]


class Derivatives:
    """Registers `inbounds::<name>_backward`. `save` and `first` are the forward op's autograd."""

    def __init__(self, name: str, launchers: Launchers, reference: Callable[..., Any]) -> None:
        self.signature, self.launchers, self.reference = launchers.signature, launchers, reference
        self.backward_op = register(
            f"{name}_backward",
            self.signature.backward_schema,
            implementation=launchers.gradients,
            fake=launchers.empty_gradients,
            save=self._save_for_second,
            derivative=self._second,
        )

        def forward(ctx: Any, *arguments: Any) -> Any:
            ctx.save_for_backward(*arguments[:-1])
            ctx.constants, output = arguments[-1]
            return output

        def backward(ctx: Any, *grads: Tensor) -> Gradients:
            return self.first(ctx, *grads)

        # `attach(*tensors, (constants, output))` gives a finished output its place in the graph,
        # as the forward op would have, without the cost of the dispatcher.
        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        self.attach = quick_apply(type(f"inbounds_{name}_", (torch.autograd.Function,), methods))

    def save(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(*inputs[: self.signature.tensors])
        ctx.constants = inputs[self.signature.tensors :]

    def first(self, ctx: Any, *grads: Tensor) -> Gradients:
        signature, saved, wanted = self.signature, ctx.saved_tensors, 0
        for index in asked_for(ctx, saved[: signature.inputs]):
            wanted |= 1 << index
        tensors, constants = grads[: signature.outputs] + saved, (*ctx.constants, wanted)

        gradients = None
        if is_unwatched(tensors) and not torch.is_grad_enabled():
            gradients = self.launchers.backward.replay(tensors, constants)
        if gradients is None:
            gradients = self.first_in_full(tensors, constants)
        return gradients + (None,) * (len(ctx.needs_input_grad) - signature.inputs)

    def first_in_full(self, tensors: tuple[Tensor, ...], constants: tuple[Any, ...]) -> Gradients:
        for grad in tensors[: self.signature.outputs]:
            if has_tangent(grad):
                raise ArgumentError(
                    "`grad` has a forward-mode tangent, which the Triton kernels would drop. Run "
                    "the forward pass inside the same dual_level(), or pass backend='reference'."
                )
        if not torch.is_grad_enabled() and is_plain_eager(tensors):
            return self.launchers.backward(*self.launchers.backward.split(tensors + constants))
        gradients = self.backward_op(*tensors, *constants)
        gradients = gradients if self.signature.inputs > 1 else [gradients]
        return tuple(only_wanted(gradients, constants[-1]))

    def _save_for_second(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        tensors = self.signature.outputs + self.signature.tensors
        ctx.save_for_backward(*inputs[:tensors])
        ctx.constants, ctx.wanted = inputs[tensors:-1], inputs[-1]
        ctx.set_materialize_grads(False)

    def _second(self, ctx: Any, *grad_grads: Tensor | None) -> Gradients:
        """The backward op's derivative. It is given a gradient for each input's gradient."""
        outputs, create_graph = self.signature.outputs, torch.is_grad_enabled()
        saved = list(ctx.saved_tensors)  # the outputs' gradients, and then the forward op's tensors
        asked = asked_for(ctx, saved[: outputs + self.signature.inputs])
        numbered = enumerate(only_wanted(grad_grads, ctx.wanted), outputs)
        given = {index: grad for index, grad in numbered if grad is not None}
        results: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
        if not given or not asked:
            return tuple(results)

        with torch.enable_grad(), without_autocast(saved[0]):
            # Fresh aliases make these partial derivatives, even where one input depends on another.
            for index in {*asked, *given}:
                saved[index] = saved[index].view_as(saved[index]).requires_grad_()
            values = self.reference(*saved[outputs:], *ctx.constants)
            values = values[:outputs] if self.signature.all_outputs > 1 else [values]
            first = grad_or_none(
                values, [saved[i] for i in given], saved[:outputs], create_graph=True
            )
            second = grad_or_none(
                first, [saved[i] for i in asked], list(given.values()), create_graph
            )

        for index, gradient in zip(asked, second, strict=True):
            results[index] = gradient
        return tuple(results)


def grad_or_none(
    outputs: Sequence[Tensor | None],
    inputs: list[Tensor],
    grad_outputs: list[Tensor],
    create_graph: bool,
) -> Sequence[Tensor | None]:
    """`autograd.grad`, where outputs may be missing or constant and inputs may be unused."""
    pairs = zip(outputs, grad_outputs, strict=True)
    used = [(out, grad) for out, grad in pairs if out is not None and out.requires_grad]
    if not used:
        return [None] * len(inputs)
    return torch.autograd.grad(
        [out for out, _ in used],
        inputs,
        [grad for _, grad in used],
        create_graph=create_graph,
        allow_unused=True,
    )


def asked_for(ctx: Any, inputs: Sequence[Tensor | None]) -> list[int]:
    """The inputs whose gradient this backward pass will use.

    `needs_input_grad` alone would count the image in `autograd.grad(out, grid)` too.
    """
    needs = ctx.needs_input_grad
    if needs.count(True) == 1:  # or this node would not be running
        return [needs.index(True)]
    if executes_every_node():
        return [index for index in range(len(inputs)) if needs[index]]
    given = [index for index, tensor in enumerate(inputs) if tensor is not None]
    edges = zip(given, ctx.next_functions, strict=False)
    return [index for index, (node, _) in edges if needs[index] and will_execute(node)]
