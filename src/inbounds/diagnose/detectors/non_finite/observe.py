"""Mark what is not finite, hand the marks on, and report the first that arrives somewhere."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from inbounds._compat import backward_graph, operator_schemas, tensor_state
from inbounds.diagnose.detectors.non_finite import marks, values
from inbounds.diagnose.detectors.non_finite.marks import Mark, Moment
from inbounds.diagnose.detectors.non_finite.messages import Arrived, Destination, FollowValues
from inbounds.diagnose.detectors.non_finite.scaling import Scaling
from inbounds.diagnose.model.findings import OPERATOR
from inbounds.diagnose.probe import effects, gpu, places
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.context import Context
from inbounds.diagnose.probe.observer import Observer, Proceed
from inbounds.diagnose.probe.tensors import tensors_in

LAST_CALLS = 20  # a script may make a few between seeing a NaN and giving up
MANY_LOOKS = 32  # at a spoiled loss, more than any one step has
_READERS = (operator_schemas.ITEM, "aten::argmax", "aten::argmin", "aten::topk")
_WEIGHT = "_inbounds_weight"

Marked = list[tuple[Tensor, Mark]]  # those of a call's arguments that have a mark


class ValueObserver(Observer[FollowValues]):
    def __init__(self, request: FollowValues, context: Context) -> None:
        super().__init__(request, context)
        self._reported = False
        self._is_learning = False  # until a backward pass, weights are only being initialised
        self._scaling = Scaling()
        self._output: tuple[Mark, Moment] | None = None
        self._last: tuple[Mark, Moment] | None = None
        self._last_arguments: tuple[int, ...] = ()
        self._calls_since_last = 0
        self._was_tested = False
        self._unanswered: tuple[Mark, Moment] | None = None  # a loss, since the last backward pass
        self._looks = 0  # at that one and those after it

        self._before(torch.autograd, "backward", self._on_backward)
        self._before(torch.amp.GradScaler, "scale", self._on_scale)
        self._before(torch.amp.GradScaler, "__init__", self._on_scaler)

    def around_call(self, call: Call, proceed: Proceed) -> Any:
        is_idle = self._reported or effects.allocates_only(call.name)
        if is_idle or gpu.capturing():
            return proceed(call)

        if backward_graph.current_node() is not None:
            self._is_learning, self._unanswered, self._looks = True, None, 0
        marked = self._marked_arguments(call)
        self._calls_since_last += 1
        if mark := marks.worst(mark for _, mark in marked if not mark.is_mask):
            self._on_meeting(call, mark)
        if call.name == operator_schemas.UPDATE_SCALE:
            self._on_scaler_update(call)

        result = proceed(call)
        self._hand_on(call, marked, values.written(call, result))
        return result

    def run_ending(self) -> None:
        if mark := self._scaling.never_began():
            self._report(Destination.SKIPPED_STEPS, mark, mark.source)
        if self._reported:
            return
        if self._last and self._calls_since_last <= LAST_CALLS:
            self._emit(Destination.LAST_CALLS, *self._last)
        if self._unanswered:
            self._emit(Destination.LAST_LOSS, *self._unanswered)
        if self._output:
            self._emit(Destination.OUTPUT, *self._output)

    # Handing marks on.

    def _marked_arguments(self, call: Call) -> Marked:
        marked = []
        for tensor in values.arguments(call):
            if tensor.requires_grad and not tensor_state.is_view(tensor) and tensor.is_leaf:
                self._meet_weight(call, tensor)
            if mark := marks.read(tensor):
                marked.append((tensor, mark))
        return marked

    def _meet_weight(self, call: Call, weight: Tensor) -> None:
        """What it holds when it is first seen was not put there by training."""
        notes = vars(weight.untyped_storage())
        if _WEIGHT in notes or not effects.is_readable(weight):
            return
        notes[_WEIGHT] = True
        if values.has_floats(weight) and not marks.read(weight) and not values.is_finite(weight):
            marks.write(weight, self._handed_in(call, weight))

    def _hand_on(self, call: Call, marked: Marked, written: list[Tensor]) -> None:
        spoiled = []
        for tensor in written:
            if not values.has_floats(tensor):
                _mark_derived(call, marked, tensor)
            elif values.is_finite(tensor):
                marks.erase(tensor)
            else:
                spoiled.append(tensor)
        if not spoiled:
            return

        inherited = self._inherited(call)
        for tensor in spoiled:
            before, mark = marks.read(tensor), self._mark_for(call, inherited, tensor)
            is_worse = before is None or mark.has_nan > before.has_nan
            if is_worse or not call.is_third_party:  # which may only have read it
                marks.write(tensor, mark)
            if is_worse and not mark.is_mask and self._is_trained(call, tensor):
                self._report(Destination.WEIGHTS, mark, self._now(call))

    def _inherited(self, call: Call) -> Mark | None:
        """A mark is on a whole storage, so see that the part which the call read is spoiled."""
        overwritten = set(map(id, effects.changed(call)))
        read, updated = [], []
        for tensor in filter(values.has_floats, values.arguments(call)):
            mark = marks.read(tensor)
            if id(tensor) in overwritten:
                updated += [mark] if mark else []
            elif effects.is_readable(tensor) and not values.is_finite(tensor):
                read.append(mark or self._handed_in(call, tensor))
        return marks.worst([*read, *updated])

    def _handed_in(self, call: Call, tensor: Tensor) -> Mark:
        has_nan, is_mask = values.holds_nan(tensor), values.is_mask(tensor)
        return Mark(self._now(call), has_nan, is_mask, was_handed_in=True)

    def _mark_for(self, call: Call, inherited: Mark | None, tensor: Tensor) -> Mark:
        has_nan = values.holds_nan(tensor)
        is_loss = _is_loss_function(call.name)

        if inherited is None:
            is_mask = not has_nan and values.is_given_infinity(call)
            mark = Mark(self._now(call), has_nan, is_mask)
        elif inherited.is_mask and (has_nan or is_loss):
            mark = Mark(self._now(call), has_nan, mask=inherited.source)
        elif has_nan and not inherited.has_nan:
            mark = inherited._replace(has_nan=True, became_nan=self._now(call))
        else:
            mark = inherited._replace(has_nan=has_nan)

        # A training loss under a gradient scaler is judged by what becomes of its step.
        if torch.is_grad_enabled() and self._scaling.is_expected:
            return mark
        if tensor.numel() == 1 and _is_recorded(call):
            mark = mark._replace(may_be_loss=True)
        return mark._replace(is_loss=True) if is_loss else mark

    def _is_trained(self, call: Call, tensor: Tensor) -> bool:
        if any(tensor is each for each in effects.running_statistics(call)):
            return True
        is_weight = hasattr(tensor.untyped_storage(), _WEIGHT)
        return is_weight and self._is_learning and backward_graph.current_node() is None

    # Where marks arrive.

    def _on_meeting(self, call: Call, mark: Mark) -> None:
        """A call is about to be given something that is spoiled."""
        now = self._now(call)
        self._last, self._calls_since_last = (mark, now), 0
        given = enumerate(map(marks.read, effects.arguments(call)))
        self._last_arguments = tuple(i for i, found in given if found and not found.is_mask)
        if call.name == operator_schemas.UNSCALE:
            self._scaling.gradient = mark

        is_read = call.name == operator_schemas.ITEM
        self._was_tested = is_read and call.args[0].dtype == torch.bool
        if self._was_tested or (is_read and _spoiled_mark(call.args[0])):
            self._on_look(mark, now)

        if call.name in _READERS and _spoiled_mark(call.args[0]):
            if mark.is_loss:
                self._report(Destination.LOSS, mark, now)
            elif mark.has_nan and not (self._output or mark.source.place.backward):
                self._output = (mark, now)

    def _on_look(self, mark: Mark, now: Moment) -> None:
        """A script that sees a bad loss may mend it and go on, or never take a step again."""
        if mark.may_be_loss:
            self._unanswered = self._unanswered or (mark, now)
            self._looks += 1
            if self._looks == MANY_LOOKS:
                self._report(Destination.LOSS, *self._unanswered)

    def _on_scaler(self, *args: Any, **kwargs: Any) -> None:
        """It is given `self`, a device, four numbers and `enabled`."""
        self._scaling.is_expected |= bool(kwargs.get("enabled", all(args[6:])))

    def _on_backward(self, tensors: Any, *_: object, **__: object) -> None:
        if backward_graph.current_node() is not None or self._scaling.in_use:
            return
        for loss in tensors_in(tensors):
            if loss.numel() == 1 and (mark := _spoiled_mark(loss)):
                now = Moment(self.context.call_id, "backward", OPERATOR, places.here())
                self._report(Destination.LOSS, mark, now)

    def _on_scale(self, scaler: Any, outputs: Any) -> None:
        if scaler.is_enabled():
            self._scaling.in_use = self._scaling.is_expected = True
            found = [mark for loss in tensors_in(outputs) if (mark := _spoiled_mark(loss))]
            self._scaling.loss = self._scaling.loss or marks.worst(found)

    def _on_scaler_update(self, call: Call) -> None:
        scale, _, found_infinity = call.args[:3]
        if mark := self._scaling.step_ended(bool(found_infinity.item()), scale.item()):
            self._report(Destination.SKIPPED_STEPS, mark, self._now(call))

    def _before(self, owner: Any, name: str, action: Callable[..., None]) -> None:
        function = getattr(owner, name)

        @functools.wraps(function)
        def preceded(*args: Any, **kwargs: Any) -> Any:
            if not gpu.capturing():
                self.context.aside(lambda: action(*args, **kwargs))
            return function(*args, **kwargs)

        setattr(owner, name, preceded)

    def _now(self, call: Call) -> Moment:
        return Moment(self.context.call_id, call.name, call.kind, places.here())

    def _report(self, destination: Destination, mark: Mark, end: Moment) -> None:
        if not self._reported:
            self._reported = True
            self._emit(destination, mark, end)

    def _emit(self, destination: Destination, mark: Mark, end: Moment) -> None:
        arrived = Arrived(
            destination=destination,
            source_id=mark.source.call_id,
            source=mark.source.described(),
            was_handed_in=mark.was_handed_in,
            mask=mark.mask.described() if mark.mask else None,
            became_nan=mark.became_nan.described() if mark.became_nan else None,
            end_id=end.call_id,
            end=end.described(),
            last_arguments=self._last_arguments,
            was_tested=self._was_tested,
        )
        self.context.emit(arrived)


def _spoiled_mark(tensor: Tensor) -> Mark | None:
    """Its mark, unless that is for another part of its memory."""
    mark = marks.read(tensor)
    return mark if mark and values.has_floats(tensor) and not values.is_finite(tensor) else None


def _is_recorded(call: Call) -> bool:
    """Whether autograd records this call."""
    return torch.is_grad_enabled() and any(each.requires_grad for each in effects.arguments(call))


def _mark_derived(call: Call, marked: Marked, tensor: Tensor) -> None:
    """A test of a NaN, or a NaN cast to an index, can make a script fail as well as the NaN can."""
    converts = tensor.dtype == torch.bool or call.name == operator_schemas.TO_COPY
    sources = (mark for other, mark in marked if converts or not values.has_floats(other))
    if (mark := marks.worst(sources)) and not mark.is_mask:
        marks.write(tensor, mark)
    else:
        marks.erase(tensor)


@functools.cache
def _is_loss_function(name: str) -> bool:
    return ("loss" in name or "cross_entropy" in name) and "backward" not in name
