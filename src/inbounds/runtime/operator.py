"""What turns a check, a reference and two launchers into a PyTorch operator."""

import functools
import importlib
import importlib.util
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

import torch
from torch import Tensor
from torch.autograd import forward_ad

from inbounds.runtime import checks
from inbounds.runtime.modes import for_onnx, is_plain_eager, is_transformed, without_autocast
from inbounds.runtime.tape import Taped

Backend = Literal["auto", "triton", "reference"]

_HAS_TRITON = importlib.util.find_spec("triton") is not None


class Operator:
    """Registers `inbounds::<name>` and `inbounds::<name>_backward`, and picks a backend per call.

    Args:
        name: the operator's name, and its folder under `inbounds.ops`. That folder's `kernels`
            module has `forward(out, *arguments)` and `backward(gradients, grad, *arguments)`,
            which fill tensors allocated here. A gradient that is not wanted is None.
        differentiable: the schema of the leading arguments, which can have gradients.
        constants: the schema of the remaining arguments. Every function here gets them all, though
            it may not need each.
        check: takes all arguments, raises if they are wrong, and returns the output's shape. It
            runs inside the registered ops, so traced graphs and direct calls are checked too.
        reference: the same function in plain PyTorch. It also gives the second derivatives.
        dtype: takes all arguments and returns the output's dtype.
    """

    def __init__(
        self, name: str, differentiable: Sequence[str], constants: Sequence[str],
        check: Callable[..., tuple[int, ...]], reference: Callable[..., Tensor],
        dtype: Callable[..., torch.dtype] = lambda data, *_: data.dtype,
    ) -> None:  # fmt: skip
        self.name, self.check, self.reference, self.dtype = name, check, reference, dtype
        self.inputs = len(differentiable)
        self.tensors = self.inputs + sum(entry.startswith("Tensor") for entry in constants)
        arguments = ", ".join([*differentiable, *constants])
        self.names = [entry.split()[1] for entry in (*differentiable, *constants)][: self.tensors]
        self.forward_op = _register(
            name, f"({arguments}) -> Tensor",
            self._forward, self._new_output, self._save, self._first_derivative,
        )  # fmt: skip
        # `wanted` has one bit for each input. The gradient of any other comes back empty.
        gradients = ", ".join(["Tensor"] * self.inputs)
        self.backward_op = _register(
            f"{name}_backward", f"(Tensor grad, {arguments}, int wanted) -> ({gradients})",
            self._backward, self._new_gradients, self._save_backward, self._second_derivative,
        )  # fmt: skip
        self.taped_forward = Taped(self._launch_forward, self.tensors)
        self.taped_backward = Taped(self._launch_backward, self.tensors + 1)
        self.backward_names = ["grad", *self.names]
        # The same node, without the cost of the dispatcher or of Function.apply's Python half.
        methods: dict[str, Any] = {
            "forward": self._saving_forward,
            "backward": self._first_derivative,
        }
        node: Any = type(
            f"inbounds_{name}_", (torch.autograd.Function,),
            {key: staticmethod(method) for key, method in methods.items()},
        )  # fmt: skip
        self._direct = super(torch.autograd.Function, node).apply  # type: ignore[misc]

    def __call__(self, backend: Backend, *arguments: Any) -> Tensor:
        if self.uses_triton(backend, arguments[0]):
            if not is_plain_eager(arguments[: self.tensors]):
                return self.forward_op(*arguments)
            return (self._direct if torch.is_grad_enabled() else self._forward)(*arguments)
        self.check(*arguments)
        with without_autocast(arguments[0]):
            return self.reference(*arguments)

    def uses_triton(self, backend: Backend, data: Tensor) -> bool:
        if backend == "auto":
            return data.is_cuda and _HAS_TRITON and not is_transformed() and not for_onnx()
        checks.one_of("backend", backend, ("auto", "triton", "reference"))
        if backend == "triton" and not _HAS_TRITON:
            raise checks.ArgumentError(
                "`backend` is 'triton', but Triton is not installed. Install it, or pass 'auto'."
            )
        if backend == "triton" and is_transformed():
            raise checks.ArgumentError(
                "`backend` is 'triton', which supports neither forward-mode differentiation nor "
                "torch.func transforms. Pass 'auto' or 'reference'."
            )
        return backend == "triton"

    @functools.cached_property
    def kernels(self) -> Any:
        return importlib.import_module(f"inbounds.ops.{self.name}.kernels")

    def _new_output(self, *arguments: Any) -> Tensor:
        return arguments[0].new_empty(self.check(*arguments), dtype=self.dtype(*arguments))

    def _new_gradients(self, grad: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
        *arguments, wanted = arguments  # type: ignore[assignment]
        checks.shape("grad", grad, self.check(*arguments), "that is the output's shape")
        checks.same_device(output=arguments[0], grad=grad)
        checks.dtype("grad", grad, "output", self.dtype(*arguments), or_wide=False)
        return tuple(
            tensor.new_empty(tensor.shape) if wanted >> i & 1 else grad.new_empty(0)
            for i, tensor in enumerate(arguments[: self.inputs])
        )

    def _forward(self, *arguments: Any) -> Tensor:
        return run_taped(self.taped_forward, self.names, arguments)[0]

    def _backward(self, *arguments: Any) -> tuple[Tensor, ...]:
        return run_taped(self.taped_backward, self.backward_names, arguments)

    def _launch_forward(self, *arguments: Any) -> tuple[Tensor]:
        out = self._new_output(*arguments)
        if out.numel():
            self.kernels.forward(out, *arguments)
        return (out,)

    def _launch_backward(self, grad: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
        gradients = self._new_gradients(grad, *arguments)
        if grad.numel():
            self.kernels.backward(_select(gradients, arguments[-1]), grad, *arguments[:-1])
        else:
            for gradient in gradients:
                gradient.zero_()
        return gradients

    def _saving_forward(self, ctx: Any, *arguments: Any) -> Tensor:
        (out,) = run_taped(self.taped_forward, self.names, arguments)
        self._save(ctx, arguments, out)
        return out

    def _save(self, ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[: self.tensors])
        ctx.constants = inputs[self.tensors :]

    def _save_backward(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(*inputs[: self.tensors + 1])
        ctx.constants = inputs[self.tensors + 1 : -1]
        ctx.wanted = inputs[-1]
        ctx.set_materialize_grads(False)

    def _first_derivative(self, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if forward_ad._current_level >= 0 and forward_ad.unpack_dual(grad).tangent is not None:
            raise checks.ArgumentError(
                "`grad` has a forward-mode tangent, which the Triton kernels would drop. Run the "
                "forward pass inside the same dual_level(), or pass backend='reference'."
            )
        saved, wanted = ctx.saved_tensors, 0
        for i in (asked := _asked_for(ctx, saved[: self.inputs])):
            wanted |= 1 << i
        arguments: tuple[Any, ...] = (grad, *saved, *ctx.constants, wanted)
        if not torch.is_grad_enabled() and is_plain_eager(arguments[: self.tensors + 1]):
            gradients = run_taped(self.taped_backward, self.backward_names, arguments)
        else:
            gradients = self.backward_op(*arguments)
        results: list[Tensor | None] = [None] * (len(arguments) - 2)
        for i in asked:
            results[i] = gradients[i]
        return tuple(results)

    def _second_derivative(self, ctx: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        results: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
        saved, deeper = list(ctx.saved_tensors), torch.is_grad_enabled()
        asked = _asked_for(ctx, saved[: self.inputs + 1])
        seeded = {i: s for i, s in enumerate(_select(seeds, ctx.wanted), 1) if s is not None}
        if not seeded or not asked:
            return tuple(results)
        with torch.enable_grad(), without_autocast(saved[0]):
            # Fresh aliases make these partial derivatives, even where one input depends on another.
            for i in {*asked, *seeded}:
                saved[i] = saved[i].view_as(saved[i]).requires_grad_()
            out = self.reference(*saved[1:], *ctx.constants)
            first = _gradients([out], [saved[i] for i in seeded], [saved[0]], True)
            second = _gradients(first, [saved[i] for i in asked], list(seeded.values()), deeper)
        for i, gradient in zip(asked, second, strict=True):
            results[i] = gradient
        return tuple(results)


def run_taped(taped: Taped, names: Sequence[str], arguments: Sequence[Any]) -> tuple[Tensor, ...]:
    """Call a function that launches kernels, on its tensors' device. `names` are theirs."""
    data = arguments[0]
    checks.backed(zip(names, arguments, strict=False))
    with torch._C._DisableAutocast():
        if data.is_cuda and data.get_device() == torch._C._cuda_getDevice():
            return taped(*arguments)
        checks.same_device(**dict(zip(names, arguments, strict=False)))  # before the lack of a GPU
        with _device_of(data):
            return taped(*arguments)


def _register(
    name: str, schema: str, run: Callable, fake: Callable, save: Callable, derivative: Callable
) -> Callable[..., Any]:
    qualified = f"inbounds::{name}"
    torch.library.define(qualified, schema, tags=(torch.Tag.pt2_compliant_tag,))
    torch.library.impl(qualified, "default", run)
    torch.library.register_fake(qualified, fake)
    torch.library.register_autograd(qualified, derivative, setup_context=save)
    return getattr(torch.ops.inbounds, name).default


def _select(values: Sequence[Tensor | None], wanted: int) -> list[Tensor | None]:
    return [value if wanted >> i & 1 else None for i, value in enumerate(values)]


def _gradients(
    outputs: Sequence[Tensor | None], inputs: list[Tensor], seeds: list[Tensor], create_graph: bool
) -> Sequence[Tensor | None]:
    """`autograd.grad`, where outputs may be missing or constant and inputs may be unused."""
    live = [
        (o, s) for o, s in zip(outputs, seeds, strict=True) if o is not None and o.requires_grad
    ]
    if not live:
        return [None] * len(inputs)
    return torch.autograd.grad(
        [o for o, _ in live], inputs, [s for _, s in live],
        create_graph=create_graph, allow_unused=True,
    )  # fmt: skip


def _asked_for(ctx: Any, inputs: Sequence[Tensor | None]) -> list[int]:
    """The inputs whose gradient this backward pass will use.

    `needs_input_grad` alone would count the image in `autograd.grad(out, grid)` too.
    """
    needs = ctx.needs_input_grad
    if needs.count(True) == 1:  # or this node would not be running
        return [needs.index(True)]
    given = [i for i, tensor in enumerate(inputs) if tensor is not None]
    edges = zip(given, ctx.next_functions, strict=False)
    return [i for i, (node, _) in edges if needs[i] and _will_run(node)]


def _will_run(node: Any) -> bool:
    try:
        return torch._C._will_engine_execute_node(node)
    except RuntimeError:  # how PyTorch answers for a leaf that autograd.grad was asked about
        return True


def _device_of(tensor: Tensor) -> AbstractContextManager[Any]:
    """Triton launches on the current device, so make that the tensor's."""
    if tensor.is_cuda:
        return torch.cuda.device(tensor.get_device())
    if tensor.is_cpu and importlib.import_module("inbounds.runtime.launch").INTERPRETED:
        return nullcontext()
    raise checks.ArgumentError(
        f"`backend` is 'triton', which needs CUDA tensors, but these are on {tensor.device}. Move "
        "them to a GPU, pass 'auto', or set TRITON_INTERPRET=1 before Python starts."
    )
