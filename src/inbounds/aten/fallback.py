"""Where Triton does not work, PyTorch's kernel for the CPU stands in. It is slow, and repeats."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from inbounds.runtime.dtypes import at_least_float32


def on_the_cpu(operator: Callable[..., Any], *arguments: Any) -> Any:
    """The results have the device and dtype of the first argument."""
    moved = [at_least_float32(a.cpu()) if isinstance(a, Tensor) else a for a in arguments]
    results = operator(*moved)
    if isinstance(results, Tensor):
        return results.to(arguments[0])
    return tuple(None if result is None else result.to(arguments[0]) for result in results)
