"""From an operator's arguments to its kernels: check them, allocate the results, and launch."""

import functools
import importlib
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from torch import Tensor

from inbounds.runtime import checks
from inbounds.runtime.plans.cache import PlanCache
from inbounds.runtime.signature import Output, Signature


class Launchers:
    """`forward` and `backward` take a tuple of tensors and one of constants, and return a tuple.

    They know nothing of autograd. The other public methods are for the two registered ops, and
    take and return what those do.
    """

    def __init__(
        self,
        signature: Signature,
        check_arguments: Callable[..., Sequence[Output]],
        kernels: str,
    ) -> None:
        self.signature, self.check_arguments = signature, check_arguments
        self.kernels_name = kernels
        self.forward = PlanCache(self._forward, signature.tensor_names)
        self.backward = PlanCache(self._backward, signature.grad_names + signature.tensor_names)

    @functools.cached_property
    def kernels(self) -> ModuleType:
        """Imported at the first launch, because that imports Triton."""
        return importlib.import_module(self.kernels_name)

    def outputs(self, *arguments: Any) -> Any:
        return one_or_several(self.forward(*self.forward.split(arguments)))

    def gradients(self, *arguments: Any) -> Any:
        gradients = self.backward(*self.backward.split(arguments))
        return _empty_for_none(gradients, like=arguments[0])

    def empty_outputs(self, *arguments: Any) -> Any:
        return one_or_several(self._new_outputs(arguments))

    def empty_gradients(self, *arguments: Any) -> Any:
        return _empty_for_none(self._new_gradients(*self._split(arguments)), like=arguments[0])

    def _forward(self, *arguments: Any) -> Any:
        outputs = self._new_outputs(arguments)
        if any(output.numel() for output in outputs):
            self.kernels.forward(*outputs, *arguments)
        return outputs

    def _backward(self, *backward_arguments: Any) -> Any:
        grads, arguments, wanted = self._split(backward_arguments)
        gradients = self._new_gradients(grads, arguments, wanted)
        if any(grad.numel() for grad in grads):
            self.kernels.backward(gradients, *grads, *arguments)
        else:
            for gradient in gradients:
                if gradient is not None:
                    gradient.zero_()
        return gradients

    def _split(self, arguments: Sequence[Any]) -> tuple[Sequence[Tensor], Sequence[Any], int]:
        """The backward op's arguments: the outputs' gradients, the forward op's, and `wanted`."""
        count = self.signature.outputs
        return arguments[:count], arguments[count:-1], arguments[-1]

    def _new_outputs(self, arguments: Sequence[Any]) -> list[Tensor]:
        outputs = self.check_arguments(*arguments)
        return [arguments[0].new_empty(output.shape, dtype=output.dtype) for output in outputs]

    def _new_gradients(
        self,
        grads: Sequence[Tensor],
        arguments: Sequence[Any],
        wanted: int,
    ) -> list[Tensor | None]:
        outputs = self.check_arguments(*arguments)
        for name, grad, output in zip(self.signature.grad_names, grads, outputs, strict=False):
            checks.shape(name, grad, output.shape, "that is the output's shape")
            checks.same_device(output=arguments[0], **{name: grad})
            checks.dtype(name, grad, "output", output.dtype, or_float32=False)
        inputs = only_wanted(arguments[: self.signature.inputs], wanted)
        return [None if t is None else t.new_empty(t.shape) for t in inputs]


def only_wanted(tensors: Sequence[Tensor | None], wanted: int) -> list[Tensor | None]:
    """None in place of each tensor whose bit is not set."""
    return [tensor if wanted >> index & 1 else None for index, tensor in enumerate(tensors)]


def _empty_for_none(gradients: Sequence[Tensor | None], like: Tensor) -> Any:
    return one_or_several([like.new_empty(0) if g is None else g for g in gradients])


def one_or_several(tensors: Sequence[Tensor]) -> Tensor | tuple[Tensor, ...]:
    return tensors[0] if len(tensors) == 1 else tuple(tensors)
