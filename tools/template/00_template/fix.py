import ctypes

import torch


def raw_copy(source: torch.Tensor) -> torch.Tensor:
    source = source.contiguous()  # lay the elements out in the order that is assumed
    result = torch.empty(source.shape, dtype=source.dtype)
    ctypes.memmove(result.data_ptr(), source.data_ptr(), source.nbytes)
    return result
