"""See a storage as a tensor."""

import torch
from torch import Tensor, UntypedStorage


def storage_as(storage: UntypedStorage, dtype: torch.dtype) -> Tensor:
    """All of it, in one dimension, unknown to autograd."""
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage)
