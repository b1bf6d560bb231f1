"""What turns a check, a reference and some kernels into a PyTorch operator."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from inbounds._compat.autograd import is_transformed
from inbounds._compat.dispatch import has_only_a_default_device, without_top_function_mode
from inbounds.runtime.autocast import without_autocast
from inbounds.runtime.backends import Backend, is_plain_eager, may_replay, uses_triton
from inbounds.runtime.derivatives import Derivatives
from inbounds.runtime.exporting import is_exported
from inbounds.runtime.launchers import Launchers, one_or_several
from inbounds.runtime.recompute import recomputed
from inbounds.runtime.registration import register
from inbounds.runtime.signature import Output, Signature

# Every operator, by name. Making one adds it.
OPERATORS: dict[str, "Operator"] = {}


class Operator:
    """Registers `inbounds::<name>` with its derivatives, and picks a backend for each call.

    Each function here gets all the arguments of the signature, though it may not need each.

    Args:
        name: the operator's name.
        signature: its arguments, and how many outputs it has.
        check_arguments: raises if they are wrong, and otherwise describes each output. It is called
            inside the registered ops, so traced graphs and direct calls are checked too.
        reference: the same function in plain PyTorch. It also gives the second derivatives.
        kernels: the name of a module with `forward(*outputs, *arguments)` and, if any argument is
            differentiable, `backward(gradients, *grad_outputs, *arguments)`. They fill tensors that
            were allocated for them. A gradient that is not wanted is None.

    Example:
        >>> SCALE = Operator(
        ...     "scale",
        ...     Signature(differentiable=["Tensor input"], constants=["float factor"]),
        ...     check_arguments=lambda input, factor: [Output(input.shape, input.dtype)],
        ...     reference=lambda input, factor: input * factor,
        ...     kernels="inbounds.ops.scale.kernels",
        ... )
        >>> SCALE("auto", torch.ones(3), 2.0)
        tensor([2., 2., 2.])
    """

    def __init__(
        self,
        name: str,
        signature: Signature,
        *,
        check_arguments: Callable[..., Sequence[Output]],
        reference: Callable[..., Any],
        kernels: str,
    ) -> None:
        self.name, self.signature = name, signature
        self.check_arguments, self.reference = check_arguments, reference
        self.launchers = Launchers(signature, check_arguments, kernels)
        self.derivatives = None
        if signature.inputs:
            self.derivatives = Derivatives(name, self.launchers, reference)
        self.forward_op = register(
            name,
            signature.forward_schema,
            implementation=self.launchers.outputs,
            fake=self.launchers.empty_outputs,
            save=self.derivatives.save if self.derivatives else None,
            derivative=self.derivatives.first if self.derivatives else None,
        )
        OPERATORS[name] = self

    def __call__(self, backend: Backend, *arguments: Any) -> Any:
        """The output, or a tuple of them if there are several."""
        count = self.signature.tensors
        tensors, constants = arguments[:count], arguments[count:]
        outputs = None
        if may_replay(backend, tensors):
            outputs = self.launchers.forward.replay(tensors, constants)

        if outputs is None:
            if not uses_triton(backend, tensors):
                return self._by_reference(tensors, constants)
            if not is_plain_eager(tensors):
                return self._while_watched(backend, arguments)
            outputs = self.launchers.forward(tensors, constants)

        if self.derivatives is not None and torch.is_grad_enabled():
            return self.derivatives.attach(*tensors, (constants, one_or_several(outputs)))
        return one_or_several(outputs)

    def gradients(self, wanted: Sequence[int], grad: Tensor, *arguments: Any) -> list[Any]:
        """The backward pass alone, for another library's autograd function to call.

        It gives a gradient for each of the inputs at those places, for an operator with one output.
        """
        assert self.derivatives is not None
        tensors = (grad, *arguments[: self.signature.tensors])
        if uses_triton("auto", tensors[1:]):
            constants = (*arguments[self.signature.tensors :], sum(1 << place for place in wanted))
            found = self.derivatives.first_in_full(tensors, constants)
            return [found[place] for place in wanted]

        def of_wanted(*inputs: Tensor) -> Tensor:
            changed = dict(zip(wanted, inputs, strict=True))
            return self("reference", *(changed.get(i, a) for i, a in enumerate(arguments)))

        _, pull_back, *_ = torch.func.vjp(of_wanted, *(arguments[place] for place in wanted))
        return list(pull_back(grad))

    def _by_reference(self, tensors: tuple[Any, ...], constants: tuple[Any, ...]) -> Any:
        self.check_arguments(*tensors, *constants)
        with without_autocast(tensors[0]):
            if self.derivatives is None or is_transformed(tensors) or is_exported():
                return self.reference(*tensors, *constants)
            return recomputed(self.reference, tensors, constants)

    def _while_watched(self, backend: Backend, arguments: tuple[Any, ...]) -> Any:
        # We name the device of all that we allocate, so a default one would only slow us down.
        if not torch.compiler.is_compiling() and has_only_a_default_device():
            with without_top_function_mode():
                return self(backend, *arguments)
        return self.forward_op(*arguments)
