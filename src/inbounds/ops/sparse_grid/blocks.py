"""Which blocks exist, and which row of the embeddings each one owns."""

import weakref
from typing import Any

import torch
from torch import Tensor, nn

from inbounds._compat.autograd import is_transformed, version_of
from inbounds.runtime import checks

BITS = 21  # for each axis of a block's code
REACH = 2 ** (BITS - 1) - 2  # the largest block coordinate; its neighbours still have codes
UNUSED = 2**63 - 1


def encode(blocks: Tensor) -> Tensor:
    """One int64 for each (x, y, z) within reach. Codes sort by z, then y, then x."""
    x, y, z = (blocks.long() + 2 ** (BITS - 1)).unbind(-1)
    return (z * 2**BITS + y) * 2**BITS + x


def cube(low: int, high: int, device: torch.device) -> Tensor:
    """Every (x, y, z) with low <= coordinate < high, x running fastest."""
    steps = torch.arange(low, high, device=device)
    return torch.cartesian_prod(steps, steps, steps).flip(1)


def search(codes: Tensor, blocks: Tensor) -> tuple[Tensor, Tensor]:
    """Where each block stands in the sorted `codes`, and whether it is there at all."""
    near = ((blocks >= -REACH) & (blocks <= REACH)).all(-1)
    wanted = encode(torch.where(near.unsqueeze(-1), blocks, 0))
    place = torch.searchsorted(codes, wanted).clamp(max=len(codes) - 1)
    return place, near & (codes[place] == wanted)


class BlockTable(nn.Module):
    """A map from block coordinates to rows, held in buffers alone.

    The four persistent buffers are torch-ash's checkpoint format: the first `_size` entries of
    `_keys` and `_indices` are the map, and `_heap` from `_size` on lists the free rows. `codes` and
    `neighbours` are derived from them whenever they change.
    """

    _heap: Tensor
    _keys: Tensor
    _indices: Tensor
    _size: Tensor
    codes: Tensor  # (capacity,) sorted, then UNUSED
    neighbours: Tensor  # (capacity, 8): for each code, the rows of block + (0 or 1)^3, or -1

    def __init__(self, capacity: int, device: torch.device | str | None) -> None:
        super().__init__()
        self.capacity = capacity
        self._sources: list[weakref.ref[Tensor]] = []
        self._versions: list[object] = []
        heap = torch.arange(capacity, dtype=torch.int32, device=device)
        self.register_buffer("_heap", heap)
        self.register_buffer("_keys", heap.new_zeros((capacity, 3)))
        self.register_buffer("_indices", heap.new_zeros(capacity, dtype=torch.long))
        self.register_buffer("_size", heap.new_zeros(1))
        self.register_buffer("codes", torch.full_like(self._indices, UNUSED), persistent=False)
        self.register_buffer("neighbours", heap.new_full((capacity, 8), -1), persistent=False)

    def size(self) -> int:
        return int(self._size)

    def items(self) -> tuple[Tensor, Tensor]:
        """The (blocks, 3) coordinates and (blocks,) rows, in order of insertion."""
        size = self.size()
        return self._keys[:size].clone(), self._indices[:size].clone()

    def keys(self) -> Tensor:
        return self.items()[0]

    def find(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Each block's row, 0 if it has none, and whether it has one."""
        codes, neighbours = self.refresh()
        place, found = search(codes, keys)
        return torch.where(found, neighbours[place, 0], 0).long(), found

    def insert_keys(self, keys: Tensor) -> None:
        """Give a row to each block that lacks one, in sorted order. All are added, or none."""
        checks.same_device(grid=self._keys, keys=keys)
        checks.shape("keys", keys, (len(keys), 3), "pass one (x, y, z) for each block")
        if keys.is_floating_point():
            raise checks.ArgumentError(f"`keys` is {keys.dtype}. Pass `keys.floor().int()`.")
        keys = distinct(keys)
        keys = keys[~self.find(keys)[1]]
        size = self.size()
        if size + len(keys) > self.capacity:
            raise checks.ArgumentError(
                f"The grid would need {size + len(keys)} blocks ({len(keys)} of them new), but "
                f"`num_embeddings` is {self.capacity}. Nothing was added. Build it with more "
                "embeddings, or with larger cells."
            )
        new = slice(size, size + len(keys))
        self._keys[new], self._indices[new] = keys, self._heap[new]
        self._size.add_(len(keys))
        self._changed()

    def refresh(self) -> tuple[Tensor, Tensor]:
        """`codes` and `neighbours`, derived again if the map was written to or replaced.

        They are updated in place and with no host synchronisation, for the sake of CUDA graphs.
        """
        if torch.compiler.is_compiling():
            return self.codes, self.neighbours
        sources = (self._keys, self._indices, self._size)
        versions = [version_of(source) for source in sources]
        same = all(seen() is now for seen, now in zip(self._sources, sources, strict=False))
        if same and versions == self._versions:
            return self.codes, self.neighbours
        used = torch.arange(self.capacity, device=self._keys.device) < self._size
        codes, order = torch.where(used, encode(self._keys), UNUSED).sort()
        place, found = search(codes, self._keys[order].unsqueeze(1) + cube(0, 2, used.device))
        neighbours = torch.where(found & used.unsqueeze(1), self._indices[order][place], -1).int()
        if is_transformed([codes]):  # torch.func allows no writing to a module
            return codes, neighbours
        if self.codes.device == codes.device:
            self.codes.copy_(codes)
            self.neighbours.copy_(neighbours)
        else:
            self.codes, self.neighbours = codes, neighbours
        self._sources, self._versions = [weakref.ref(source) for source in sources], versions
        return self.codes, self.neighbours

    def _changed(self) -> None:
        self._versions = []  # tensors made in inference mode do not count their changes
        self.refresh()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_sources": [], "_versions": []}

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *arguments: Any) -> None:
        super()._load_from_state_dict(state_dict, prefix, *arguments)
        self._changed()

    def check_state(self, state_dict: dict[str, Tensor], prefix: str) -> None:
        """Raise if loading this checkpoint would leave a map that contradicts itself."""
        if not any(name.startswith(prefix) for name in state_dict):
            return
        own = self.state_dict()
        state = {name: state_dict.get(prefix + name, tensor) for name, tensor in own.items()}
        for name, tensor in state.items():
            because = "build the grid with the checkpoint's `num_embeddings`"
            checks.shape(prefix + name, tensor, own[name].shape, because)
        size = int(state["_size"])
        keys = state["_keys"][:size]
        rows = torch.cat([state["_indices"][:size].cpu(), state["_heap"][size:].cpu()])
        every_row_once = rows.sort().values.equal(torch.arange(self.capacity, device="cpu"))
        if not (0 <= size <= self.capacity and every_row_once and len(distinct(keys)) == size):
            raise checks.ArgumentError(
                f"The checkpoint's `{prefix}*` entries do not give {size} distinct blocks a row "
                f"each out of {self.capacity}. Nothing was loaded into the grid. Save it again."
            )


def distinct(blocks: Tensor) -> Tensor:
    """The different blocks among these, sorted by code, as int32."""
    if blocks.numel() and (farthest := int(blocks.long().abs().max())) > REACH:
        raise checks.ArgumentError(
            f"A block is {farthest} blocks from the origin, but a grid reaches {REACH}. Centre "
            "the points, or use larger cells."
        )
    codes = encode(blocks).unique()
    axes = [codes // 2 ** (BITS * axis) % 2**BITS for axis in range(3)]
    return (torch.stack(axes, 1) - 2 ** (BITS - 1)).int()
