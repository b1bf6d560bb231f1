import pytest
import torch

from inbounds.repeat import digests
from inbounds.repeat.digests import digest_and_marks
from tests.support import DEVICES

DTYPES = [torch.bool, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.int64]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_any_one_bit_changes_the_digest_and_only_its_own_mark(dtype, device, monkeypatch):
    monkeypatch.setattr(digests, "BATCH", 8)
    digests._factors.cache_clear()
    tensors = [torch.zeros(shape, dtype=dtype, device=device) for shape in ((3,), (5, 2), (), (0,))]
    tensors.append(torch.ones(3))
    seen = {digest_and_marks(tensors)}
    bytes_ = tensors[1].view(-1).view(torch.uint8)
    for index in range(len(bytes_)):
        bytes_[index] = 1 if dtype is torch.bool else 128
        seen.add(digest_and_marks(tensors))
        bytes_[index] = 0
    digests._factors.cache_clear()
    assert len({digest for digest, _ in seen}) == len(bytes_) + 1
    assert len({marks[:2] + marks[6:] for _, marks in seen}) == 1


def test_order_and_shape_count_and_layout_does_not():
    x = torch.arange(6.0).view(2, 3)
    assert digest_and_marks([x]) == digest_and_marks([x.T.contiguous().T])
    others = (x, x.flip(0), x.view(3, 2), -x, x.to_sparse(), x.to_sparse() * 2)
    assert len({digest_and_marks([other]) for other in others}) == len(others)


def test_no_generator_is_touched():
    digests._factors.cache_clear()
    before = torch.get_rng_state()
    digest_and_marks([torch.ones(2)])
    assert torch.get_rng_state().equal(before)
