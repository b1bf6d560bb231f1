"""Finding what a loader leaves unwritten, and putting it back."""

import pytest
import torch
from torch import nn

from inbounds import ArgumentError
from inbounds.remedies import fresh_memory, restore_buffers, unwritten_tensors


class Layer(nn.Module):
    def __init__(self, length=4):
        super().__init__()
        self.linear, self.norm = nn.Linear(3, 3), nn.BatchNorm1d(3)
        self.register_buffer("places", torch.arange(length).expand(2, -1), persistent=False)
        self.register_buffer("mask", torch.ones(3, 3).tril().bool(), persistent=False)
        self.register_buffer("absent", None, persistent=False)


def build():
    return nn.Sequential(Layer(), Layer())


def load():
    with torch.device("meta"):
        model = build()
    model.to_empty(device="cpu").load_state_dict(build().state_dict())
    return model


UNSAVED = ["0.places", "0.mask", "1.places", "1.mask"]


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: torch.empty(5),
        lambda: torch.Tensor(5),
        lambda: torch.empty_like(torch.zeros(5).long()),
        lambda: torch.zeros(1).new_empty(5),
        lambda: torch.empty_strided((2, 2), (1, 4)),
    ],
)
def test_fresh_memory_holds_the_value_and_other_tensors_do_not(allocate):
    with fresh_memory(7):
        assert (allocate() == 7).all() and not torch.zeros(5).any()


def test_only_what_nothing_wrote_is_named():
    assert unwritten_tensors(load) == UNSAVED
    assert unwritten_tensors(build) == []  # although it has zeros, ones and random values


def test_one_unwritten_element_is_enough():
    def nearly():
        model = nn.Linear(2, 2)
        model.weight.data = torch.empty(2, 2)
        model.weight.data.view(-1)[:3] = torch.tensor([0, 1, 2])
        return model

    assert unwritten_tensors(nearly) == ["weight"]


def test_a_loader_that_returns_no_model_is_refused():
    with pytest.raises(ArgumentError, match="`load` returned a dict"):
        unwritten_tensors(dict)


@pytest.mark.parametrize("make", [load, build])
def test_the_unsaved_buffers_are_restored_and_nothing_else_changes(make):
    with fresh_memory(0):
        model = make()
    model[0].norm.running_mean.fill_(5)
    model[1].places[0] = 9
    saved = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    generator, built = torch.get_rng_state(), []

    assert restore_buffers(model, lambda: built.append(build()) or built[0]) == UNSAVED
    assert torch.equal(generator, torch.get_rng_state())
    torch.testing.assert_close(model.state_dict(), saved, rtol=0, atol=0)
    assert all(torch.equal(model.get_buffer(n), build().get_buffer(n)) for n in UNSAVED)
    assert all(parameter.is_meta for parameter in built[0].parameters())
    assert not nn.Linear(1, 1).weight.is_meta


def on_meta():
    return build().to("meta")


@pytest.mark.parametrize(
    ("make", "other", "words"),
    [
        (load, lambda: nn.Sequential(Layer(), Layer(5)), "no buffer `1.places` of shape"),
        (load, Layer, "no buffer `0.places`"),
        (load, on_meta, "gave `0.places` no values"),
        (on_meta, build, "Load it first"),
    ],
)
def test_a_model_that_does_not_fit_changes_nothing(make, other, words):
    with fresh_memory(0):
        model = make()
    with pytest.raises(ArgumentError, match=words):
        restore_buffers(model, other)
    assert model[0].places.is_meta or not model[0].places.any()
