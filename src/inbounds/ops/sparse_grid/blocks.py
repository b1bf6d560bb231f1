"""Which blocks exist, and which row of the embeddings each one owns."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from inbounds.ops.sparse_grid import integrity
from inbounds.ops.sparse_grid.coordinates import distinct, search, sorted_codes
from inbounds.runtime import checks


class Entries(NamedTuple):
    """A table as kernels read it. Only the first `size` keys and indices count."""

    keys: Tensor
    indices: Tensor
    size: Tensor


class BlockTable(nn.Module):
    """A map from block coordinates to rows, held in buffers alone.

    The four persistent buffers are torch-ash's checkpoint format: the first `_size` entries of
    `_keys` and `_indices` are the map, and `_heap` from `_size` on lists the free rows. Each call
    reads them afresh, because `.data.copy_()` would leave a cache stale without a trace.
    """

    dim = 3

    _heap: Tensor
    _keys: Tensor
    _indices: Tensor
    _size: Tensor
    _seal: Tensor  # see `integrity`

    def __init__(self, capacity: int, device: torch.device | str | None) -> None:
        super().__init__()
        self.capacity = capacity
        heap = torch.arange(capacity, dtype=torch.int32, device=device)
        self.register_buffer("_heap", heap)
        self.register_buffer("_keys", heap.new_zeros((capacity, 3)))
        self.register_buffer("_indices", heap.new_zeros(capacity, dtype=torch.long))
        self.register_buffer("_size", heap.new_zeros(1))
        self._seal_the_map()

    @property
    def device(self) -> torch.device:
        return self._keys.device

    def entries(self) -> Entries:
        size = integrity.verified_size(self._state(), self._seal)
        return Entries(self._keys, self._indices, size)

    def size(self) -> int:
        return int(self.entries().size)

    def items(self) -> tuple[Tensor, Tensor]:
        """The (blocks, 3) coordinates and (blocks,) rows, in order of insertion."""
        size = self.size()
        return self._keys[:size].clone(), self._indices[:size].clone()

    def keys(self) -> Tensor:
        return self.items()[0]

    def find(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Each block's row, 0 if it has none, and whether it has one."""
        place, found = self._places(self._blocks(keys))
        return torch.where(found, self._indices[place], 0), found

    def rows_around(self, blocks: Tensor, offsets: Tensor) -> Tensor:
        """The (blocks, offsets) rows of each block's neighbours, or -1 where there is none."""
        rows, found = self.find(blocks.unsqueeze(1) + offsets)
        return torch.where(found, rows, -1)

    def insert_keys(self, keys: Tensor) -> None:
        """Give a row to each block that lacks one, in sorted order. All are added, or none."""
        keys = distinct(self._blocks(keys).reshape(-1, 3))
        keys = keys[~self._places(keys)[1]]
        size = self.size()
        if size + len(keys) > self.capacity:
            raise self.too_many(f"{size + len(keys)} blocks ({len(keys)} of them new)")
        new = slice(size, size + len(keys))
        self._keys[new], self._indices[new] = keys, self._heap[new]
        self._size.add_(len(keys))
        self._seal_the_map()

    def erase(self, keys: Tensor) -> None:
        """Free the rows of those blocks that exist. The embeddings in them stay as they are."""
        place, found = self._places(self._blocks(keys))
        keys, rows = self.items()
        erased = torch.zeros_like(rows, dtype=torch.bool).index_fill_(0, place[found], True)
        kept, freed = rows[~erased], rows[erased]
        self._keys[: len(kept)], self._indices[: len(kept)] = keys[~erased], kept
        self._heap[len(kept) : len(rows)] = freed
        self._size.fill_(len(kept))
        self._seal_the_map()

    def clear(self) -> None:
        """Free every row."""
        self._heap.copy_(torch.arange(self.capacity, device=self.device))
        self._size.zero_()
        self._seal_the_map()

    def too_many(self, needed: str) -> checks.ArgumentError:
        return checks.ArgumentError(
            f"The grid would need {needed}, but `num_embeddings` is {self.capacity}. Nothing was "
            "added. Build it with more embeddings, or with larger cells."
        )

    def check_state(self, state_dict: dict[str, Tensor], prefix: str) -> None:
        """Raise if loading this checkpoint would leave a map that contradicts itself."""
        if not any(name.startswith(prefix) for name in state_dict):
            return
        own = self.state_dict()
        state = {name: state_dict.get(prefix + name, tensor) for name, tensor in own.items()}
        for name, tensor in state.items():
            because = "build the grid with the checkpoint's `num_embeddings`"
            checks.shape(prefix + name, tensor, own[name].shape, because)
            if (
                tensor.is_floating_point()
                and tensor.abs().max() >= 2 / torch.finfo(tensor.dtype).eps
            ):
                raise checks.ArgumentError(
                    f"The checkpoint's `{prefix}{name}` was cast to {tensor.dtype}, which rounds "
                    "its integers. Nothing was loaded into the grid. Cast only the embeddings."
                )
        if not integrity.is_consistent(integrity.State(*state.values())):
            raise checks.ArgumentError(
                f"The checkpoint's `{prefix}*` entries do not give {int(state['_size'])} distinct "
                f"blocks a row each out of {self.capacity}. Nothing was loaded into the grid. "
                "Save it again."
            )

    def _state(self) -> integrity.State:
        return integrity.State(self._heap, self._keys, self._indices, self._size)

    def _blocks(self, keys: Tensor) -> Tensor:
        checks.tensors(keys=keys)
        checks.same_device(grid=self._keys, keys=keys)
        checks.shape("keys", keys, (*keys.shape[:-1], 3), "pass one (x, y, z) for each block")
        if not keys.is_floating_point():
            return keys.long()
        if not keys.isfinite().all():
            raise checks.ArgumentError("`keys` holds NaN or infinity. Drop those rows.")
        warnings.warn(
            f"`keys` is {keys.dtype}, and is rounded towards zero. Pass `keys.floor().int()`.",
            stacklevel=3,
        )
        return keys.double().clamp(-(2.0**60), 2.0**60).long()

    def _places(self, blocks: Tensor) -> tuple[Tensor, Tensor]:
        """Where each block stands among the entries, and whether it is there at all."""
        codes, order = sorted_codes(self._keys, self.entries().size)
        place, found = search(codes, blocks)
        return order[place], found

    def _seal_the_map(self) -> None:
        seal = integrity.digest(self._state())
        if hasattr(self, "_seal") and self._seal.device == seal.device:
            self._seal.copy_(seal)  # a captured CUDA graph may hold its address
        else:
            self.register_buffer("_seal", seal, persistent=False)
        integrity.trust(self._state())

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "BlockTable":
        def keeping_the_dtype(buffer: Tensor) -> Tensor:  # `Module.type` casts integers too
            converted = fn(buffer)
            return converted if converted.dtype == buffer.dtype else buffer.to(converted.device)

        seal = self._seal
        super()._apply(keeping_the_dtype, recurse)
        if self._seal is not seal:  # `to_empty` leaves it unset. An odd one accuses no map.
            self._seal = torch.ones_like(self._seal) if seal.is_meta else seal.to(self.device)
        return self

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *arguments: Any) -> None:
        self.check_state(state_dict, prefix)
        for name, own in self.state_dict(prefix=prefix).items():
            if name in state_dict:  # `assign=True` would keep the checkpoint's dtype
                state_dict[name] = state_dict[name].to(own.dtype)
        super()._load_from_state_dict(state_dict, prefix, *arguments)
        if any(name.startswith(prefix) for name in state_dict):
            self._seal_the_map()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not hasattr(self, "_seal"):  # pickled by release 0.1.0, with a cache and no seal
            del self.codes, self.neighbours, self._sources, self._versions
            self._seal_the_map()
