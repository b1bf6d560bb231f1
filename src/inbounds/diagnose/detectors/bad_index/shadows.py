"""Notice whole numbers that their dtype cannot hold, and follow them to where they are an index.

An int32 product wraps around, and bfloat16 has no 257. Where that happens, the call is made again
in 64 bits. Its result is the tensor's *shadow*, which later arithmetic carries along. It is the
control: a finding is an index that differs from its shadow, while the shadow is in range.
"""

import dataclasses
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage

from inbounds.diagnose.detectors.bad_index.messages import (
    FollowLostDigits,
    IndexChanged,
    IntegersWrapped,
)
from inbounds.diagnose.probe import gpu, places
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.context import Context
from inbounds.diagnose.probe.names import Names
from inbounds.diagnose.probe.observer import Observer, Proceed
from inbounds.diagnose.probe.storages import storage_as
from inbounds.diagnose.probe.tensors import alias, is_plain, tensors_in, unravel_index

LARGEST = 1 << 24  # elements of a tensor that gets a shadow
MOST_BINS = 1 << 32
LONGEST_CHAIN = 16  # of calls that carry one along


def _aten(names: str) -> frozenset[str]:
    return frozenset(f"aten::{name}" for name in names.split())


_ARITHMETIC = _aten("add sub mul add_ sub_ mul_")
_CONVERSIONS = _aten("_to_copy copy_ cat stack arange cumsum")
_GIVEN_A_DTYPE = _aten("_to_copy arange cumsum")
_PICK = _aten("index index_select")
_OTHERS = _aten("clone repeat round floor floor_divide clamp")
# A hash wraps on purpose, and then takes a remainder or some bits. So those carry no shadow.
_CARRY = _ARITHMETIC | _CONVERSIONS | _PICK | _OTHERS
_INDEX_A_DIMENSION = _aten(
    "index_select gather scatter scatter_ scatter_add scatter_add_ scatter_reduce scatter_reduce_ "
    "index_add index_add_ index_copy index_copy_ index_fill index_fill_"
)
_INDEX_BY_LIST = _aten("index index_put index_put_ _index_put_impl_")
_INDEX_A_BAG = _aten("_embedding_bag _embedding_bag_forward_only")
_INDEX_A_CLASS = _aten("nll_loss_forward nll_loss2d_forward")
_NARROW_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32)
_INTEGERS = (*_NARROW_INTEGERS, torch.int64)
_MASKS = (torch.bool, torch.uint8)
_NARROW_FLOATS = (torch.float16, torch.bfloat16, torch.float32)


class _Shadow(NamedTuple):
    values: Tensor  # one for each element of the storage
    dtype: torch.dtype  # of the tensor that it follows
    lost_in: torch.dtype
    lost_at: places.Place
    calls: int = 0


class ShadowObserver(Observer[FollowLostDigits]):
    def __init__(self, request: FollowLostDigits, context: Context) -> None:
        super().__init__(request, context)
        self._shadows: weakref.WeakKeyDictionary[UntypedStorage, _Shadow]
        self._shadows = weakref.WeakKeyDictionary()
        self._told_of_wrap = False
        self._found = False

    def around_call(self, call: Call, proceed: Proceed) -> Any:
        if self._found or not (self._shadows or call.name in _CARRY) or gpu.capturing():
            return proceed(call)

        tensors = list(tensors_in(call.args))
        for index, size in _indices(call) if self._shadows else ():
            self._compare(call, index, size)

        carried = tensors[:1] if call.name in _PICK else tensors
        inherited = next(filter(None, map(self._shadow_of, carried)), None)
        wide = None  # taken before the call, which may work in place
        is_wanted = call.name in _CARRY and (inherited or _may_lose_digits(call, tensors))
        if is_wanted and _is_cheap(carried) and "out" not in call.kwargs:
            wide = {id(tensor): self._wide(tensor) for tensor in carried}
        result = proceed(call)

        if wide is not None and _can_have_shadow(result) and not gpu.fault():
            self._cast_shadow(call, result, wide, inherited)
        elif self._shadows:
            for tensor in _written(call):
                self._forget(tensor)
        return result

    def _forget(self, tensor: Tensor) -> None:
        """Its values are taken as they are. The rest of its storage keeps its shadow."""
        shadow = self._shadow_of(tensor)
        if shadow and 0 not in tensor.stride() and not gpu.fault():
            _view_like(shadow.values, tensor).copy_(alias(tensor))
        else:
            self._shadows.pop(tensor.untyped_storage(), None)

    def _shadow_of(self, tensor: Tensor) -> _Shadow | None:
        shadow = self._shadows.get(tensor.untyped_storage()) if self._shadows else None
        if shadow is None:
            return None
        size = tensor.untyped_storage().nbytes() // tensor.element_size()
        fits = shadow.dtype == tensor.dtype and shadow.values.numel() == size
        return shadow if fits else None

    def _wide(self, tensor: Tensor) -> Tensor:
        """A copy in 64 bits, with the digits that were lost."""
        if shadow := self._shadow_of(tensor):
            return _view_like(shadow.values, tensor).clone()
        return alias(tensor).to(_widened(tensor.dtype), copy=True)

    def _cast_shadow(
        self, call: Call, result: Tensor, wide: dict[int, Tensor], inherited: _Shadow | None
    ) -> None:
        storage, earlier = result.untyped_storage(), self._shadow_of(result)
        self._shadows.pop(storage, None)
        if inherited and inherited.calls == LONGEST_CHAIN:
            return

        dtype = _widened(result.dtype)
        options = {"dtype": dtype} if call.name in _GIVEN_A_DTYPE else {}
        exact = dataclasses.replace(call, kwargs={**call.kwargs, **options}).invoke(wide).to(dtype)
        lost = exact != alias(result)
        if not inherited and exact.is_floating_point():  # a fraction may be rounded
            lost &= exact.frac() == 0
        if not (earlier or lost.any()):
            return

        values = (
            earlier.values if earlier else storage_as(storage, result.dtype).to(dtype, copy=True)
        )
        _view_like(values, result).copy_(exact)
        if inherited:
            shadow = inherited._replace(
                values=values, dtype=result.dtype, calls=inherited.calls + 1
            )
        else:
            shadow = _Shadow(values, result.dtype, result.dtype, places.here())
        self._shadows[storage] = shadow

        if shadow.lost_in == torch.int32 and shadow.lost_at.lines and not self._told_of_wrap:
            self._told_of_wrap = True
            self.context.emit(IntegersWrapped(places.site_of(shadow.lost_at.lines[0])))

    def _compare(self, call: Call, index: Tensor, size: int) -> None:
        shadow = self._shadow_of(index)
        if shadow is None or index.numel() == 0 or self._found:
            return
        exact = self._wide(index)
        changed = exact != alias(index)
        if not (changed.any() and exact.min() >= 0 and exact.max() < size):
            return

        # An element that is out of range is the one that a failure would be about.
        outside = changed & ((alias(index) < 0) | (alias(index) >= size))
        shown = outside if outside.any() else changed
        position = unravel_index(int(shown.flatten().byte().argmax()), index.shape)
        names = Names()
        role = next(role for role, tensor in call.tensors() if tensor is index)
        self._found = True
        event = IndexChanged(
            tensor=names.describe(index, role),
            call=names.describe_call(call),
            position=names.position(index, position),
            value=int(alias(index)[position]),
            exact=int(exact[position]),
            count=int(changed.count_nonzero()),
            total=index.numel(),
            lost_in=str(shadow.lost_in).removeprefix("torch."),
            lost_at=next(map(places.site_of, shadow.lost_at.lines), None),
        )
        self.context.emit(event)


def _may_lose_digits(call: Call, tensors: list[Tensor]) -> bool:
    dtypes = [tensor.dtype for tensor in tensors]
    if call.name in _ARITHMETIC:
        is_narrow = any(dtype in _NARROW_INTEGERS for dtype in dtypes)
        return is_narrow and all(dtype in _INTEGERS for dtype in dtypes)
    if call.name == "aten::arange":
        made = call.kwargs.get("dtype")
        are_whole = all(isinstance(number, int) for number in call.args)
        return made in _NARROW_FLOATS and are_whole and max(call.args) > _exact_to(made)
    if call.name not in _CONVERSIONS or not tensors:
        return False

    if call.name in ("aten::cat", "aten::stack"):
        return any(d in _NARROW_FLOATS for d in dtypes) and any(d in _INTEGERS for d in dtypes)

    source, target = tensors[-1], call.kwargs.get("dtype") or dtypes[0]
    if call.name == "aten::cumsum":  # which sums integers in 64 bits, unless it is told otherwise
        return target in _NARROW_FLOATS or call.kwargs.get("dtype") in _NARROW_INTEGERS
    if target in _NARROW_INTEGERS:
        return source.dtype in _INTEGERS and source.dtype != target
    return target in _NARROW_FLOATS and (source.dtype in _INTEGERS or _outgrows(source, target))


def _exact_to(dtype: torch.dtype) -> float:
    """It holds every whole number up to this one."""
    return 2 / torch.finfo(dtype).eps


def _outgrows(tensor: Tensor, dtype: torch.dtype) -> bool:
    """Most floats that are narrowed are small, and one look spares them a copy in 64 bits."""
    limit = _exact_to(dtype)
    if tensor.dtype not in (*_NARROW_FLOATS, torch.float64) or _exact_to(tensor.dtype) <= limit:
        return False
    return tensor.numel() > 0 and _is_cheap([tensor]) and alias(tensor).max().item() > limit


def _indices(call: Call) -> Iterator[tuple[Tensor, int]]:
    """Each index of one of PyTorch's operators, and how many entries it picks from."""
    if not call.args or not isinstance(table := call.args[0], Tensor) or table.dim() == 0:
        return
    found: list[tuple[Any, int]] = []
    if call.name in _INDEX_A_DIMENSION and -table.dim() <= call.args[1] < table.dim():
        found = [(call.args[2], table.shape[call.args[1]])]
    elif call.name in _INDEX_BY_LIST:
        has_mask = any(index.dtype in _MASKS for index in tensors_in(call.args[1]))
        found = [] if has_mask else list(zip(call.args[1], table.shape, strict=False))
    elif call.name in ("aten::embedding", "aten::take"):
        found = [(call.args[1], table.numel() if call.name == "aten::take" else len(table))]
    elif call.name in _INDEX_A_BAG:
        found = [(call.args[1], len(table))]
    elif call.name in _INDEX_A_CLASS:
        found = [(call.args[1], table.shape[min(1, table.dim() - 1)])]
    elif call.name == "aten::bincount":  # which makes as many bins as it needs
        found = [(table, MOST_BINS)]
    yield from ((index, size) for index, size in found if is_plain(index))


def _view_like(values: Tensor, tensor: Tensor) -> Tensor:
    """An alias, since a shadow that was made in inference mode may be written outside it."""
    return alias(values).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _widened(dtype: torch.dtype) -> torch.dtype:
    if dtype in _NARROW_FLOATS:
        return torch.float64
    return torch.int64 if dtype in _NARROW_INTEGERS else dtype


def _is_cheap(tensors: list[Tensor]) -> bool:
    """What takes part in training is no index."""
    sizes = sum(tensor.numel() for tensor in tensors)
    return sizes <= LARGEST and not any(tensor.requires_grad for tensor in tensors)


def _can_have_shadow(result: Any) -> bool:
    if not is_plain(result) or result.dtype not in (*_INTEGERS, *_NARROW_FLOATS, torch.float64):
        return False
    size = result.untyped_storage().nbytes() // result.element_size()
    return result.numel() > 0 and size <= LARGEST and 0 not in result.stride()


def _written(call: Call) -> Iterator[Tensor]:
    """The arguments that it may have changed."""
    changes_first = call.name.endswith("_")
    given = call.args if call.is_third_party else call.args[:changes_first]
    return tensors_in([given, tuple(call.kwargs.values())])
