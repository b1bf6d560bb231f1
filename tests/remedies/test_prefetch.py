"""The prefetcher keeps a batch's structure, and its values whichever stream is held up."""

from collections import UserDict, namedtuple

import pytest
import torch

from inbounds import ArgumentError
from inbounds.remedies import Prefetcher

Pair = namedtuple("Pair", "image label")
DEVICES = ["meta", pytest.param("cuda", marks=pytest.mark.gpu)]
HOLD = 5 * 10**8  # clock cycles


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("count", [0, 1, 3])
def test_every_batch_arrives_with_its_structure(device, count):
    batch = UserDict(pair=Pair(torch.ones(2), 5), rest=[(torch.ones(3, requires_grad=True), "a")])
    prefetcher = Prefetcher([batch] * count, device)
    for _ in range(2):
        arrived = list(prefetcher)
        assert len(arrived) == len(prefetcher) == count
        for moved in arrived:
            ((tensor, word),) = moved["rest"]
            assert type(moved) is UserDict and (moved["pair"].label, word) == (5, "a")
            assert moved["pair"].image.device.type == tensor.device.type == device
            assert tensor.requires_grad
    assert batch["pair"].image.is_cpu


def test_a_sparse_tensor_is_refused():
    with pytest.raises(ArgumentError, match="sparse"):
        list(Prefetcher([torch.eye(2).to_sparse()], "cpu"))


@pytest.fixture
def numbered():
    return [torch.full([2**22], float(number)).pin_memory() for number in range(8)]


@pytest.fixture
def slow_uploads(monkeypatch):
    make_stream = torch.cuda.Stream.__new__

    def held_up(cls, *args, **options):
        stream = make_stream(cls, *args, **options)
        if "stream_id" not in options:  # or it is only a handle to a stream that exists
            with torch.cuda.stream(stream):
                torch.cuda._sleep(HOLD)
        return stream

    monkeypatch.setattr(torch.cuda.Stream, "__new__", held_up)


def numbers_in(batches):
    return torch.stack([batch[-1].clone() for batch in batches]).tolist()


@pytest.mark.gpu
def test_a_slow_model_finds_its_own_batches(numbered):
    for _ in range(2):  # the second time, nothing waits for the driver
        torch.cuda._sleep(HOLD)
        assert numbers_in(Prefetcher(numbered)) == list(range(8))


@pytest.mark.gpu
@pytest.mark.usefixtures("slow_uploads")
def test_slow_uploads_are_waited_for(numbered):
    for _ in range(2):
        assert numbers_in(Prefetcher(numbered)) == list(range(8))


@pytest.mark.gpu
@pytest.mark.usefixtures("slow_uploads")
def test_leaving_early_leaves_no_upload_that_could_overwrite_a_new_tensor(numbered):
    def failing():
        yield numbered[7]
        raise OSError

    for _ in range(2):
        with pytest.raises(OSError):
            list(Prefetcher(failing()))
        later = [torch.zeros(2**22, device="cuda") for _ in range(4)]
        torch.cuda.synchronize()
        assert not any(tensor.any() for tensor in later)
        del later
