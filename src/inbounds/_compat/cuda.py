"""Two calls that an operator makes so often that their public forms' few microseconds show."""

import torch
from torch import Tensor

from inbounds._compat.probe import private


def _empty_on_current_gpu(
    size: tuple[int, ...],
    stride: tuple[int, ...],
    dtype: torch.dtype,
) -> Tensor:
    return torch.empty_strided(size, stride, dtype=dtype, device="cuda")


current_device = private("torch._C:_cuda_getDevice", torch.cuda.current_device)
# As compiled graphs allocate, with no dispatch.
empty_on_current_gpu = private("torch._C._dynamo.guards:_empty_strided_cuda", _empty_on_current_gpu)
