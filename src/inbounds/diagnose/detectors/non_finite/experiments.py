"""The replays: examine the call where a NaN or infinity began, and the call that it made fail."""

import contextlib
import dataclasses
import math
from typing import Any

import torch
from torch import Tensor

from inbounds._compat import operator_schemas
from inbounds.diagnose.detectors.non_finite import values
from inbounds.diagnose.detectors.non_finite.messages import (
    Cause,
    Examined,
    ExamineSource,
    MendArguments,
    Operand,
)
from inbounds.diagnose.model.findings import TensorInfo
from inbounds.diagnose.probe import effects, places
from inbounds.diagnose.probe.calls import Call, parameter_names
from inbounds.diagnose.probe.gradients import as_gradient
from inbounds.diagnose.probe.names import Names
from inbounds.diagnose.probe.observer import Proceed
from inbounds.diagnose.probe.replay import CallReplay
from inbounds.diagnose.probe.tensors import Snapshot, alias, can_copy, unravel_index

HARMLESS = 0.5
_WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float64, torch.float32: torch.float64}


class SourceReplay(CallReplay[ExamineSource]):
    _result: Any = None
    _unnamed: tuple[Tensor, Examined] | None = None

    def around_call(self, call: Call, proceed: Proceed) -> Any:
        """A new tensor gets its name only after its call, so the script goes on for one more."""
        if self._unnamed:
            self.context.stop()
        if self.context.call_id != self.request.call_id:
            return proceed(call)

        self.reach(call)
        self.experiment(call)
        if self._unnamed is None:
            self.context.stop()
        return self._result

    def run_ending(self) -> None:
        if self._unnamed is None:
            return
        tensor, examined = self._unnamed
        names = Names(in_libraries=False)
        info = names.describe(tensor, examined.tensor.role)
        if info.names:
            position = names.position(tensor, examined.position)
            self.context.emit(dataclasses.replace(examined, tensor=info, position=position))

    def experiment(self, call: Call) -> None:
        changed = set(map(id, effects.changed(call)))
        # By `id`. What a kernel is given to fill says nothing about what it will compute.
        self._inputs = {
            id(tensor): (tensor, info)
            for (_, tensor), info in zip(call.tensors(), self.arguments, strict=True)
            if values.has_floats(tensor)
            and not (id(tensor) in changed and _is_filled(call, tensor))
        }
        if examined := self._handed_in() or self._made(call):
            self.context.emit(examined)

    def _handed_in(self) -> Examined | None:
        for tensor, info in self._inputs.values():
            is_meant = self.request.after_mask and not values.holds_nan(tensor)
            if not (values.is_finite(tensor) or is_meant):
                cause = Cause.UNINITIALISED if _is_uninitialised(tensor) else Cause.HANDED_IN
                return self._examined(tensor, info, cause)
        return None

    def _made(self, call: Call) -> Examined | None:
        """The trial is the call as it was. The controls have wider dtypes, or harmless values."""
        snapshot = Snapshot([tensor for _, tensor in call.tensors() if can_copy([tensor])])
        result = call.invoke()
        places.record(call, result)
        outputs = self._outputs(call, result)
        if not outputs:
            return None

        number, spoiled = outputs[0]
        roles = {id(tensor): role for role, tensor in call.tensors()}
        role = roles.get(id(spoiled), f"result {number + 1}")
        info = as_gradient(self.names, call, spoiled, role)
        is_unnamed = not (info.names or info.gradient)
        if is_unnamed:
            where = f" in `{info.module}`" if info.module else ""
            info = dataclasses.replace(info, role=f"the result of {call.name}{where}")
        examined = self._examined(spoiled, info, Cause.UNKNOWN)
        position, shape, limit = self._first_bad(spoiled), spoiled.shape, _limit(spoiled)

        snapshot.restore()
        is_elementwise = call.operator and torch.Tag.pointwise in call.operator.tags
        operands = tuple(
            _operand(tensor, info, shape, position if is_elementwise else None)
            for tensor, info in self._inputs.values()
        )
        operands += _numbers(call) if is_elementwise else ()
        cause, largest = self._cause(call, limit)
        examined = dataclasses.replace(
            examined, operands=operands, cause=cause, largest=largest, limit=limit
        )
        if is_unnamed and not effects.changed(call) and _is_users_own(places.here()):
            self._result, self._unnamed = result, (spoiled, examined)
        return examined

    def _outputs(self, call: Call, result: Any) -> list[tuple[int, Tensor]]:
        """Those that are spoiled, each with its number among the results."""
        results = result if isinstance(result, list | tuple) else [result]
        written = effects.written(call, result)
        spoiled = [t for t in written if values.has_floats(t) and not values.is_finite(t)]
        numbers = {id(tensor): number for number, tensor in enumerate(results)}
        return [(numbers.get(id(tensor), 0), tensor) for tensor in spoiled]

    def _cause(self, call: Call, limit: float) -> tuple[Cause, float]:
        if not call.is_third_party and (largest := _largest_when_widened(call)) is not None:
            return Cause.OVERFLOW if largest > limit else Cause.PRECISION, largest

        for harmless in (HARMLESS, 2.0):
            for tensor, _ in self._inputs.values():
                alias(tensor).fill_(harmless)
            with contextlib.suppress(Exception):  # it has other demands on its values
                if not self._outputs(call, call.invoke()):
                    return Cause.VALUES, 0.0
        return Cause.UNKNOWN, 0.0

    def _examined(self, tensor: Tensor, info: TensorInfo, cause: Cause) -> Examined:
        position = self._first_bad(tensor)
        return Examined(
            tensor=info,
            position=self.names.position(tensor, position),
            value=str(tensor[position].item()),
            bad=int(self._bad(tensor).sum()),
            operands=(),
            cause=cause,
        )

    def _bad(self, tensor: Tensor) -> Tensor:
        beside_mask = self.request.after_mask and values.holds_nan(tensor)
        return tensor.isnan() if beside_mask else ~tensor.isfinite()

    def _first_bad(self, tensor: Tensor) -> tuple[int, ...]:
        return unravel_index(int(self._bad(tensor).flatten().byte().argmax()), tensor.shape)


class FailureReplay(CallReplay[MendArguments]):
    def experiment(self, call: Call) -> None:
        """The suspect of the second trial is the tuple of what was mended."""
        tensors = [
            each for i, each in enumerate(effects.arguments(call)) if i in self.request.arguments
        ]
        mended = {id(tensor): copy for tensor in tensors if (copy := _mended(tensor)) is not None}
        if mended:
            self.trial(call, invoke=lambda: call.invoke(mended))
            self.trial(call, suspect=tuple(mended))


def _mended(tensor: Tensor) -> Tensor | None:
    """A harmless stand-in, if it holds what a NaN or an infinity leaves behind."""
    if values.has_floats(tensor):
        return None if values.is_finite(tensor) else torch.full_like(tensor, HARMLESS)
    if tensor.dtype == torch.bool:
        return torch.ones_like(tensor)
    return None if tensor.is_floating_point() else torch.zeros_like(tensor)


def _is_users_own(place: places.Place) -> bool:
    """A layer of a library is better known by its path than by the `x` that its output becomes."""
    module = place.modules[0]() if place.modules else None
    code = getattr(type(module).forward, "__code__", None) if module is not None else None
    return not place.backward and (code is None or places.is_users(code.co_filename))


def _is_uninitialised(tensor: Tensor) -> bool:
    born_in = places.birthplace(tensor).call_id
    return born_in is not None and effects.is_empty(born_in.name)


def _is_filled(call: Call, tensor: Tensor) -> bool:
    overwrites = call.is_third_party or call.name in ("aten::copy_", "aten::fill_")
    return overwrites and _is_uninitialised(tensor)


def _limit(tensor: Tensor) -> float:
    return torch.finfo(tensor.dtype).max


def _largest_when_widened(call: Call) -> float | None:
    """The largest magnitude among its results in wider dtypes, if they are all finite."""
    floats = [tensor for tensor in effects.arguments(call) if tensor.dtype in _WIDER]
    if not (floats and can_copy(floats)):
        return None
    dtype = max((_WIDER[tensor.dtype] for tensor in floats), key=lambda dtype: dtype.itemsize)
    wide = {id(tensor): tensor.to(dtype) for tensor in floats}
    if call.name == operator_schemas.TO_COPY:
        call = dataclasses.replace(call, kwargs={**call.kwargs, "dtype": dtype})

    try:
        results = effects.results(call, call.invoke(wide))
    except RuntimeError:  # it has no kernel for that dtype
        return None
    results += [wide.get(id(tensor), tensor) for tensor in effects.changed(call)]
    ends = [abs(end) for each in filter(values.has_floats, results) for end in values.bounds(each)]
    return max(ends) if ends and all(map(math.isfinite, ends)) else None


def _numbers(call: Call) -> tuple[Operand, ...]:
    """The arguments that are plain numbers, such as a divisor or an exponent."""
    named = zip(parameter_names(call.operator), call.args, strict=False)
    return tuple(
        Operand(f"argument `{name}`", value, value, is_finite=True, at_position=None)
        for name, value in named
        if type(value) in (int, float)
    )


def _operand(
    tensor: Tensor, info: TensorInfo, shape: torch.Size, position: tuple[int, ...] | None
) -> Operand:
    numbers = tensor.detach().abs() if tensor.is_complex() else tensor.detach()
    finite = numbers if values.is_finite(numbers) else numbers[numbers.isfinite()]
    low, high = values.bounds(finite) if finite.numel() else (math.nan, math.nan)
    at_position = None if position is None else float(numbers.broadcast_to(shape)[position])
    label = info.label if info.names else f"{info.label} {tuple(tensor.shape)}"
    return Operand(label, low, high, finite is numbers, at_position)
