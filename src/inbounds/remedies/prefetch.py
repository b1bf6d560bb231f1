"""Upload the next batch while the model works on this one, with no race."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any

import torch
from torch import Tensor

from inbounds._base.errors import ArgumentError


class Prefetcher:
    """Gives a loader's batches on a GPU, and uploads each on a second stream, one batch ahead.

    The memory of a batch belongs to the stream that is current in your loop, and the upload only
    borrows it. So a batch can be kept or dropped like any other tensor, with no ``record_stream``.

    Args:
        loader: any iterable. A batch is a dense tensor, or tuples, lists and mappings of such.
            Other values pass through. Uploads overlap with the model only from pinned memory.
        device: where the batches go. For one that is not a CUDA GPU they are simply moved.
    """

    def __init__(self, loader: Iterable[Any], device: torch.device | str | int = "cuda") -> None:
        self.loader, self.device = loader, torch.device(device)

    def __len__(self) -> int:
        return len(self.loader)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Any]:
        if self.device.type != "cuda":
            yield from (_mapped(lambda t: t.to(self.device), batch) for batch in self.loader)
            return

        upload = torch.cuda.Stream(self.device)
        ahead: list[tuple[Any, torch.cuda.Event]] = []
        try:
            for batch in self.loader:
                arriving = _mapped(lambda tensor: self._start_upload(tensor, upload), batch)
                ahead.append((arriving, upload.record_event()))
                if len(ahead) == 2:
                    yield self._awaited(*ahead.pop(0))
            if ahead:
                yield self._awaited(*ahead.pop())
        finally:
            # A loop that is left early frees a batch that may still be arriving.
            torch.cuda.current_stream(self.device).wait_stream(upload)

    def _start_upload(self, tensor: Tensor, upload: torch.cuda.Stream) -> Tensor:
        if tensor.is_cuda or tensor.requires_grad:  # autograd would remember the stream
            return tensor.to(self.device)
        room = torch.empty_like(tensor, device=self.device)
        # Work that is still queued may read the tensor that had this memory before.
        upload.wait_stream(torch.cuda.current_stream(self.device))
        with torch.cuda.stream(upload):
            return room.copy_(tensor, non_blocking=True)

    def _awaited(self, batch: Any, arrived: torch.cuda.Event) -> Any:
        torch.cuda.current_stream(self.device).wait_event(arrived)
        return batch


def _mapped(move: Callable[[Tensor], Tensor], batch: Any) -> Any:
    """A batch of the same structure, with each tensor moved."""
    if isinstance(batch, Tensor):
        if batch.layout != torch.strided or batch.is_nested:
            raise ArgumentError("`loader` gave a sparse or nested tensor. Make it give dense ones.")
        return move(batch)
    if isinstance(batch, Mapping):
        moved = copy.copy(batch) if isinstance(batch, MutableMapping) else {}
        for key, value in batch.items():
            moved[key] = _mapped(move, value)
        return moved
    if isinstance(batch, tuple | list):
        items = [_mapped(move, item) for item in batch]
        return type(batch)(*items) if hasattr(batch, "_fields") else type(batch)(items)
    return batch
