"""The three ways to run an operator, and what can be seen of it in each."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

import inbounds
from inbounds.patching.tracebacks import CANNOT_REPEAT


@contextlib.contextmanager
def pytorchs_mode() -> Iterator[None]:
    """At its best: without the NaN fill."""
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


MODES: dict[str, Callable[[], contextlib.AbstractContextManager[object]]] = {
    "default": contextlib.nullcontext,
    "flag": pytorchs_mode,
    "ours": inbounds.deterministic,
}


def _bits(tensor: Tensor) -> Tensor:
    tensor = tensor.detach().to_dense().resolve_conj().resolve_neg()
    return tensor.flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)


def behaviour(step: Callable[[], Sequence[Tensor]], calls: int = 3) -> str:
    """ "repeats", "drifts" or "raises". Any other error is passed on."""
    results = []
    try:
        for _ in range(calls):
            torch.manual_seed(0)
            results.append([_bits(result) for result in step()])
    except RuntimeError as error:
        if CANNOT_REPEAT in str(error):
            return "raises"
        raise
    pairs = [pair for later in results[1:] for pair in zip(results[0], later, strict=True)]
    return "repeats" if all(first.equal(second) for first, second in pairs) else "drifts"
