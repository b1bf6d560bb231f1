"""Notice when a grid's integer buffers no longer describe a map from blocks to rows.

A moving average of a model's buffers turns 5 into 4.9999 and stores 4. The map that is left may
contradict itself, which is easy to see, or may be another valid map. So a table also holds a seal:
a large odd number that depends on every entry. Arithmetic in floats leaves it even and nearly the
same, so an even seal that is far from the entries' digest means that averaging has changed them.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from inbounds._compat.autograd import is_transformed, version_of
from inbounds.ops.sparse_grid.coordinates import encode, within_reach
from inbounds.runtime import checks
from inbounds.runtime.backends import is_plain_eager
from inbounds.runtime.exporting import is_exported
from inbounds.runtime.registration import register

SMALLEST_SEAL = 2**61
ROUNDING = SMALLEST_SEAL // 512  # how far a long average in float32 may move a seal
MIXER = 0x5851F42D4C957F2D  # any large odd number


class State(NamedTuple):
    heap: Tensor
    keys: Tensor
    indices: Tensor
    size: Tensor


# For each tensor of keys, what its table's buffers were when they were last found intact.
_intact = WeakIdKeyDictionary()


def digest(state: State) -> Tensor:
    """The seal of this map, computed with no host synchronisation."""
    used = torch.arange(len(state.keys), device=state.keys.device) < state.size
    mixed = torch.where(used, encode(state.keys) * MIXER + state.indices, state.heap)
    for _ in range(2):
        mixed = (mixed ^ (mixed >> 31)) * MIXER
    return (mixed.sum(0, keepdim=True) % SMALLEST_SEAL + SMALLEST_SEAL) | 1


def is_consistent(state: State) -> bool:
    """Whether the blocks are distinct, and every row is either free or one block's."""
    size, capacity = int(state.size), len(state.keys)
    if not 0 <= size <= capacity:
        return False
    keys = state.keys[:size]
    rows = torch.cat([state.indices[:size].cpu(), state.heap[size:].cpu()])
    every_row_once = rows.sort().values.equal(torch.arange(capacity, device="cpu"))
    return every_row_once and bool(within_reach(keys).all()) and len(encode(keys).unique()) == size


def trust(state: State) -> None:
    """Take the buffers as intact until one of them is written to or replaced."""
    _intact[state.keys] = _versions(state)


def verified_size(state: State, seal: Tensor) -> Tensor:
    """`state.size`, or an error. Only the first call after a write waits for the device."""
    if is_transformed(state) or is_exported():
        return state.size
    if not is_plain_eager(state):
        return _VERIFIED_SIZE(*state, seal)
    _verify(state, seal)
    return state.size


def _versions(state: State) -> list[tuple[int, object]]:
    return [(id(tensor), version_of(tensor)) for tensor in state]


def _verify(state: State, seal: Tensor) -> None:
    if _intact.get(state.keys) == _versions(state) or state.keys.is_meta:
        return
    if state.keys.is_cuda and torch.cuda.is_current_stream_capturing():
        return

    now, sealed = int(digest(state)), 1 if seal.is_meta else int(seal)
    was_averaged = sealed % 2 == 0 and abs(now - sealed) > ROUNDING
    if now != sealed and (was_averaged or not is_consistent(state)):
        raise checks.ArgumentError(
            "The grid's map of blocks is damaged. Its buffers `engine._keys`, `_indices`, `_heap` "
            "and `_size` are integers that can be copied, but not averaged or left unset. With "
            "AveragedModel, pass `use_buffers=False`. To repair this grid, call "
            "`grid.engine.load_state_dict(source.engine.state_dict())`."
        )
    trust(state)


def _size_if_intact(
    heap: Tensor, keys: Tensor, indices: Tensor, size: Tensor, seal: Tensor
) -> Tensor:
    checks.same_device(heap=heap, keys=keys, indices=indices, size=size)
    _verify(State(heap, keys, indices, size), seal)
    return size.clone()


# A compiled graph keeps this call, because it needs the result.
_VERIFIED_SIZE = register(
    "sparse_grid_verified_size",
    "(Tensor heap, Tensor keys, Tensor indices, Tensor size, Tensor seal) -> Tensor",
    implementation=_size_if_intact,
    fake=lambda heap, keys, indices, size, seal: torch.empty_like(size),
)
