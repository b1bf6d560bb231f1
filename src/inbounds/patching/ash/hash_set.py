"""torch-ash's set of integer coordinates."""

from torch import Tensor, nn

from inbounds.ops.sparse_grid.blocks import BlockTable
from inbounds.ops.sparse_grid.lattice import Device, require_3d
from inbounds.runtime import checks


class _Keys(BlockTable):
    def too_many(self, needed: str) -> checks.ArgumentError:
        return checks.ArgumentError(
            f"The set would need {needed}, but its `capacity` is {self.capacity}. Nothing was "
            "changed. Call `resize` with more."
        )


class HashSet(nn.Module):
    """A set of at most `capacity` (x, y, z) keys, within the reach of a grid's blocks."""

    def __init__(self, key_dim: int, capacity: int, device: Device = None) -> None:
        super().__init__()
        require_3d("key_dim", key_dim)
        checks.at_least("capacity", 1, capacity)
        self.engine = _Keys(capacity, device)

    def insert(self, keys: Tensor) -> None:
        self.engine.insert_keys(keys)

    def find(self, keys: Tensor) -> Tensor:
        """Whether each key is in the set."""
        return self.engine.find(keys)[1]

    def erase(self, keys: Tensor) -> None:
        self.engine.erase(keys)

    def clear(self) -> None:
        self.engine.clear()

    def size(self) -> int:
        return self.engine.size()

    def keys(self) -> Tensor:
        return self.engine.keys()

    def resize(self, new_capacity: int) -> None:
        resized = HashSet(3, new_capacity, self.engine.device)
        resized.insert(self.keys())
        self.engine = resized.engine
