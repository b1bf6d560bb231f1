"""The loss in pieces is torchaudio's. The limit is lowered, so that small batches are split."""

import pytest
import torch

from inbounds import ArgumentError
from inbounds.remedies import rnnt_loss, transducer

functional = pytest.importorskip("torchaudio.functional")
original = functional.rnnt_loss
EACH = 6 * 5 * 7


@pytest.fixture
def batch():
    logits = torch.randn(5, 6, 5, 7, requires_grad=True)
    lengths = torch.tensor([[6, 2, 3, 4, 1], [4, 1, 2, 1, 3]], dtype=torch.int32)
    return [logits, torch.randint(1, 6, (5, 4), dtype=torch.int32), *lengths]


@pytest.fixture
def calls(monkeypatch):
    """The shape of the logits in each call that reaches torchaudio."""
    shapes = []

    def noting(logits, *args, **options):
        shapes.append(tuple(logits.shape))
        return original(logits, *args, **options)

    monkeypatch.setattr(functional, "rnnt_loss", noting)
    monkeypatch.setattr(transducer, "LARGEST_PIECE", 3 * EACH - 1)
    return shapes


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"reduction": "sum", "blank": 0},
        {"reduction": "none", "clamp": 0.1},
        {"fused_log_softmax": False},
    ],
    ids=str,
)
def test_ragged_pieces_give_the_same_loss_and_gradient(batch, calls, options):
    ours, theirs = rnnt_loss(*batch, **options), original(*batch, **options)
    assert calls == [(2, 6, 5, 7), (2, 4, 3, 7), (1, 1, 4, 7)]
    weights = torch.rand_like(ours)
    gradients = [torch.autograd.grad(loss, batch[0], weights) for loss in (ours, theirs)]
    torch.testing.assert_close((ours, gradients[0]), (theirs, gradients[1]))


def test_a_batch_that_fits_is_passed_on_whole(batch, calls, monkeypatch):
    monkeypatch.setattr(transducer, "LARGEST_PIECE", 5 * EACH)
    assert torch.equal(rnnt_loss(*batch), original(*batch)) and calls == [(5, 6, 5, 7)]


def test_an_utterance_that_is_too_large_alone_is_refused(batch, calls, monkeypatch):
    monkeypatch.setattr(transducer, "LARGEST_PIECE", EACH - 1)
    with pytest.raises(ArgumentError, match="210 elements for each utterance"):
        rnnt_loss(*batch)
    assert not calls


@pytest.mark.parametrize(
    ("position", "name"), [*enumerate(["logits", "targets", "logit_lengths", "target_lengths"])]
)
def test_a_wrong_shape_is_named(batch, calls, position, name):
    batch[position] = batch[position][None]
    with pytest.raises(ArgumentError, match=f"^`{name}` has shape"):
        rnnt_loss(*batch)


def test_an_unknown_reduction_is_refused(batch, calls):
    with pytest.raises(ArgumentError, match="`reduction`"):
        rnnt_loss(*batch, reduction="average")
