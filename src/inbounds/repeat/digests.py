"""Digests of tensors' bits, worked out where the tensors are.

Each 32-bit word is multiplied by a fixed, random-looking 64-bit number, and the products are added
with wrap-around. Two tensors that differ get the same sum about once in four billion times.
"""

import base64
import functools
import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from inbounds.repeat.trace import MARK_BYTES

BATCH = 1 << 21  # words that are worked on at once, at about 30 bytes of memory each
_WORDS = {1: torch.uint8, 2: torch.int16}  # by a dtype's size. All larger ones are cut into int32


def digest_and_marks(tensors: Sequence[Tensor]) -> tuple[str, str]:
    """One digest for all of them, and a short mark for each."""
    by_place: defaultdict[object, list[tuple[int, Tensor]]] = defaultdict(list)
    for number, tensor in enumerate(tensors):
        for words in _words_of(tensor):
            pieces = words.split(BATCH) if len(words) > BATCH else (words,)
            by_place[words.device, words.dtype] += [(number, piece) for piece in pieces]

    sums: list[list[int]] = [[] for _ in tensors]
    for numbered in by_place.values():
        batches = _in_batches([piece for _, piece in numbered])
        totals = torch.cat([_sums(batch) for batch in batches]).tolist()
        for (number, _), total in zip(numbered, totals, strict=True):
            sums[number].append(total)

    each = [digest_of((tuple(t.shape), total)) for t, total in zip(tensors, sums, strict=True)]
    marks = b"".join(bytes.fromhex(digest)[:MARK_BYTES] for digest in each)
    return digest_of(each), base64.b64encode(marks).decode()


def digest_of(value: object) -> str:
    return hashlib.blake2b(repr(value).encode(), digest_size=8).hexdigest()


def _words_of(tensor: Any) -> Iterator[Tensor]:
    tensor = tensor.detach()
    if hasattr(tensor, "to_local"):  # one rank's shard
        tensor = tensor.to_local()
    if tensor.layout is not torch.strided:
        sparse = tensor.to_sparse().coalesce()
        yield from itertools.chain(_words_of(sparse.indices()), _words_of(sparse.values()))
    elif tensor.numel() and not tensor.is_meta and tensor.untyped_storage().nbytes():
        tensor = tensor.int_repr() if tensor.is_quantized else tensor.resolve_conj().resolve_neg()
        flat = tensor.as_subclass(Tensor).contiguous().as_strided((tensor.numel(),), (1,))
        yield flat.view(_WORDS.get(flat.itemsize, torch.int32))


def _in_batches(pieces: list[Tensor]) -> Iterator[list[Tensor]]:
    batch: list[Tensor] = []
    room = BATCH
    for piece in pieces:
        if len(piece) > room:
            yield batch
            batch, room = [], BATCH
        batch.append(piece)
        room -= len(piece)
    yield batch


def _sums(pieces: list[Tensor]) -> Tensor:
    words = torch.cat(pieces)
    running = (_factors(words.device)[: len(words)] * words).cumsum(0)
    ends = torch.tensor([*itertools.accumulate(map(len, pieces))], device="cpu") - 1
    return running[ends.to(words.device)].diff(prepend=running.new_zeros(1))


@functools.cache
def _factors(device: torch.device) -> Tensor:
    """Odd numbers, from a few rounds of multiplying and folding. No generator is touched."""
    factors = torch.arange(1, BATCH + 1, device=device)
    for _ in range(3):
        factors = factors * (0x9E3779B97F4A7C15 - 2**64)
        factors ^= (factors >> 31) & (2**33 - 1)
    return factors | 1
