"""Follow memory that nothing has written, and fill it with poison or with zeros."""

import contextlib
import functools
import itertools
import sys
import weakref
from collections.abc import Iterable, Iterator, Sequence
from types import FrameType
from typing import Any

import numpy
import torch
import torch.utils.deterministic
from torch import Tensor, UntypedStorage

from inbounds._base.backports import ignoring_warnings
from inbounds._compat import backend_flags, operator_schemas
from inbounds.diagnose.detectors.unwritten import elsewhere, poison
from inbounds.diagnose.detectors.unwritten.messages import (
    ELSEWHERE,
    AllocatedElsewhere,
    Exported,
    FillFreshMemory,
    Filling,
    FollowFreshMemory,
    FreshMemoryUsed,
    Origin,
    PoisonMet,
    Taken,
    Use,
)
from inbounds.diagnose.model.findings import RAW_KERNEL, Site
from inbounds.diagnose.probe import gpu, outlets, places
from inbounds.diagnose.probe.backoff import ExponentialBackoff
from inbounds.diagnose.probe.calls import Call, results_of
from inbounds.diagnose.probe.context import Context
from inbounds.diagnose.probe.names import Names, running_frames
from inbounds.diagnose.probe.observer import Observer, Proceed
from inbounds.diagnose.probe.outlets import Outlet
from inbounds.diagnose.probe.raw import POINTER_ROLE
from inbounds.diagnose.probe.tensors import alias, can_copy, is_plain, tensors_in, unravel_index

MOST_MEETINGS = 16  # with poison, of each kind, that are described
MOST_TAKEN = 5_000  # after so many, each line's values are reported ever more rarely


class FreshObserver(Observer[FollowFreshMemory]):
    """Tells whether any memory is used that it has not seen overwritten from end to end."""

    def __init__(self, request: FollowFreshMemory, context: Context) -> None:
        super().__init__(request, context)
        self._fresh: weakref.WeakSet[UntypedStorage] = weakref.WeakSet()
        self._told = False
        outlets.watch(context, lambda _, tensors: self._used(tensors))

        tell = functools.cache(lambda origin: context.emit(AllocatedElsewhere(origin)))
        elsewhere.watch(context, lambda _, origin: tell(origin))

    def around_call(self, call: Call, proceed: Proceed) -> Any:
        if self._told:
            return proceed(call)
        if self._fresh:
            self._used(poison.inputs(call))
            for tensor in filter(poison.is_whole, poison.overwritten(call)):
                self._fresh.discard(tensor.untyped_storage())

        first_byte = 0 if poison.may_allocate_inside(call) else poison.unwritten_from(call)
        result = proceed(call)
        if first_byte is not None:
            storages = (tensor.untyped_storage() for tensor in tensors_in(result))
            self._fresh.update(storage for storage in storages if storage.nbytes() > first_byte)
        return result

    def pointer_taken(self, tensor: Tensor) -> Tensor:
        self._used([tensor])
        return tensor

    def _used(self, tensors: Iterable[Tensor]) -> None:
        if not self._told and any(tensor.untyped_storage() in self._fresh for tensor in tensors):
            self._told = True
            self.context.emit(FreshMemoryUsed())


class FillObserver(Observer[FillFreshMemory]):
    """Fills new memory, and reports where poison is met and what the script gets out."""

    def __init__(self, request: FillFreshMemory, context: Context) -> None:
        super().__init__(request, context)
        self._origins: weakref.WeakKeyDictionary[UntypedStorage, Origin]
        self._origins = weakref.WeakKeyDictionary()  # of the storages that may hold poison
        self._met: set[tuple[Origin, Use]] = set()
        self._exposed: list[tuple[Tensor, places.Place, list[FrameType]]] = []  # in this gap

        self._taken = 0
        self._taken_in_gap = 0
        self._backoff = ExponentialBackoff()
        outlets.watch(context, self._on_outlet)

        self._batches: weakref.WeakSet[UntypedStorage] = weakref.WeakSet()  # that have been marked
        if request.elsewhere:
            elsewhere.watch(context, self._fill_elsewhere)

    def around_call(self, call: Call, proceed: Proceed) -> Any:
        self._taken_in_gap = 0
        if gpu.capturing():
            return proceed(call)
        if call.is_third_party:
            return self._around_kernel(call, proceed)

        first_byte, source = poison.unwritten_from(call), poison.selected_from(call)
        suspects = [tensor for tensor in poison.inputs(call) if self._origin_of(tensor)]
        origin = self._origin_of(suspects[0]) if suspects else None
        for tensor in suspects:
            if tensor is not source:
                self._inspect(tensor, Use.COPIED if poison.copies(call) else Use.READ, call)
        result = proceed(call)

        for tensor in filter(poison.is_whole, poison.overwritten(call)):
            self._origins.pop(tensor.untyped_storage(), None)
        if first_byte is not None:
            self._fill(result, _origin_here(call), first_byte)
        elif poison.passes_on(call) and suspects:
            self._mark(result, origin)
        elif any(tensor is source for tensor in suspects) and not gpu.fault():
            if any(self._find_poison(tensor) is not None for tensor in tensors_in(result)):
                self._inspect(source, Use.READ, call)
        elif call.name in outlets.SCALAR_OPERATORS:
            self._report_taken(Outlet.SCALAR, [torch.tensor(result, device="cpu")])
        return result

    def view_made(self, call: Call, result: Any) -> None:
        if self.request.elsewhere and call.name == operator_schemas.FROM_DATA:
            self._mark(result, ELSEWHERE)

    def pointer_taken(self, tensor: Tensor) -> Tensor:
        if self._origin_of(tensor) and not gpu.capturing():
            self._exposed.append((tensor, places.here(), running_frames()))
        return tensor

    def gap_closed(self) -> None:
        exposed, self._exposed = self._exposed, []
        for tensor, place, frames in exposed:
            if gpu.holds(tensor) and not gpu.capturing():
                self._inspect(tensor, Use.KEPT, place=place, frames=frames)

    def step_ended(self, optimizer: torch.optim.Optimizer) -> None:
        if self._backoff.is_due(Outlet.GRADIENTS) and not gpu.capturing():
            weights = [weight for group in optimizer.param_groups for weight in group["params"]]
            self._report_taken(Outlet.GRADIENTS, list(tensors_in([w.grad for w in weights])))

    def _around_kernel(self, call: Call, proceed: Proceed) -> Any:
        """Nothing says which arguments it reads, so poison counts only if it outlasts the call."""
        arguments = poison.inputs(call)
        for tensor in arguments:
            if not tensor.is_floating_point():  # as an index it may lead to a fault
                self._inspect(tensor, Use.GIVEN, call)

        origin = _origin_here(call) if poison.may_allocate_inside(call) else None
        with _poisoning_inside(self._poisons(origin)) if origin else contextlib.nullcontext():
            result = proceed(call)
        if gpu.fault():
            return result

        for tensor in arguments:
            self._inspect(tensor, Use.KEPT, call)

        given = {tensor.untyped_storage() for tensor in arguments}
        for role, tensor in results_of(result):
            if origin and self._poisons(origin) and tensor.untyped_storage() not in given:
                self._mark(tensor, origin)
                self._inspect(tensor, Use.LEFT, call, role)
        return result

    def _filling(self, origin: Origin) -> Filling:
        return self.request.filling if self.request.only in (None, origin) else self.request.rest

    def _poisons(self, origin: Origin) -> bool:
        return self._filling(origin) == Filling.POISON

    def _fill(self, result: Any, origin: Origin, first_byte: int) -> None:
        for tensor in filter(poison.can_fill, tensors_in(result)):
            origin = origin._replace(dtype=str(tensor.dtype))
            poison.fill(tensor, self._filling(origin), first_byte)
            self._mark(tensor, origin if self._poisons(origin) else None)

    def _fill_elsewhere(self, allocated: Any, origin: Origin) -> None:
        if isinstance(allocated, numpy.ndarray):
            poison.fill_array(allocated, self._filling(origin))
        elif is_plain(allocated) and poison.can_fill(allocated):
            poison.fill(allocated, self._filling(origin), first_byte=0)

    def _mark(self, result: Any, origin: Origin | None) -> None:
        if origin:
            self._origins.update({t.untyped_storage(): origin for t in tensors_in(result)})

    def _origin_of(self, tensor: Tensor) -> Origin | None:
        storage = tensor.untyped_storage()
        is_batch = self.request.elsewhere and tensor.is_cpu and tensor.is_shared()
        if is_batch and storage not in self._batches:
            self._batches.add(storage)
            self._origins[storage] = ELSEWHERE
        return self._origins.get(storage)

    def _find_poison(self, tensor: Tensor) -> Tensor | None:
        """Where it has poison. A storage that has none left is forgotten."""
        if tensor.dtype not in poison.POISONS or not can_copy([tensor]):
            return None
        mask = poison.poisoned(tensor)
        if mask.any():
            return mask
        if poison.is_whole(tensor):
            self._origins.pop(tensor.untyped_storage(), None)
        return None

    def _inspect(
        self,
        tensor: Tensor,
        use: Use,
        call: Call | None = None,
        role: str = POINTER_ROLE,
        place: places.Place = places.NOWHERE,
        frames: list[FrameType] | None = None,
    ) -> None:
        """Report poison in this tensor. With no `call`, its pointer was taken at `place`."""
        origin = self._origin_of(tensor)
        if origin is None or (origin, use) in self._met:
            return
        if sum(use == seen for _, seen in self._met) == MOST_MEETINGS:
            return
        if (mask := self._find_poison(tensor)) is None:
            return
        self._met.add((origin, use))

        names = Names(frames)
        if call:
            role = next((name for name, given in call.tensors() if given is tensor), role)
            described = names.describe_call(call)
        else:
            described = names.describe_place("a launch through pointers", RAW_KERNEL, place)

        count = int(mask.count_nonzero())
        first = unravel_index(int(mask.flatten().byte().argmax()), mask.shape)
        met = PoisonMet(
            origin=origin,
            use=Use.LEFT if use == Use.KEPT and count < mask.numel() else use,
            tensor=names.describe(tensor, role),
            call=described,
            count=count,
            total=mask.numel(),
            position=names.position(tensor, first),
        )
        self.context.emit(met)

    def _on_outlet(self, outlet: Outlet, tensors: Sequence[Tensor]) -> None:
        if gpu.capturing():
            return
        self.gap_closed()
        marked = [tensor for tensor in tensors if self._origin_of(tensor)]
        if outlet not in (Outlet.ARRAY, Outlet.SAVED):
            for tensor in marked:
                self._inspect(tensor, Use.READ, outlets.as_call(outlet, tensor))
        elif exported := [tensor for tensor in marked if self._find_poison(tensor) is not None]:
            self._inspect(exported[0], Use.EXPORTED, outlets.as_call(outlet, exported[0]))
            self._taken_in_gap += 1
            self.context.emit(Exported((self.context.call_id, self._taken_in_gap)))
            return
        self._report_taken(outlet, tensors)

    def _report_taken(self, outlet: Outlet, tensors: Sequence[Tensor]) -> None:
        self._taken += 1
        self._taken_in_gap += 1
        site = _site_here()
        if self._taken > MOST_TAKEN and not self._backoff.is_due(site):
            return

        not_finite, checksum = 0, 0.0
        for tensor in tensors:
            if tensor.dtype in poison.POISONS and can_copy([tensor]):
                values = alias(tensor).abs() if tensor.is_complex() else alias(tensor)
                finite = values.isfinite()
                not_finite += finite.numel() - int(finite.count_nonzero())
                checksum += float(values.masked_fill(~finite, 0).sum(dtype=torch.float64))
        moment = (self.context.call_id, self._taken_in_gap)
        self.context.emit(Taken(moment, outlet.value, site, not_finite, checksum))


def _site_here() -> Site | None:
    return next(map(places.site_of, places.stack()), None)


def _origin_here(call: Call) -> Origin:
    place = places.here()
    line = places.site_of(place.lines[0]) if place.lines else None
    if place.library is None:
        return Origin(call.name, line, None, None)

    frames = places.frames(sys._getframe())
    called = itertools.takewhile(lambda f: not places.is_users(f.f_code.co_filename), frames)
    names = [frame.f_code.co_name for frame in called if not places.is_machinery(frame)]
    public = [name for name in names if name[0] not in "_<" and "wrap" not in name]
    return Origin(call.name, line, places.site_of(place.library), public[-1] if public else None)


@contextlib.contextmanager
def _poisoning_inside(poisons: bool) -> Iterator[None]:
    """PyTorch's deterministic mode can poison what C++ allocates. The control has that mode too."""
    settings: Any = torch.utils.deterministic
    before = settings.fill_uninitialized_memory
    settings.fill_uninitialized_memory = poisons
    try:
        with backend_flags.deterministic_algorithms(), ignoring_warnings():
            yield
    finally:
        settings.fill_uninitialized_memory = before
