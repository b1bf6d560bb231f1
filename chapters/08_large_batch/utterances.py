"""The arguments of a transducer loss, made up to fit any logits."""

import torch
from torch import Tensor


def transcripts_for(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Random targets, and the lengths of utterances that have no padding."""
    batch, frames, positions, vocabulary = logits.shape
    like = {"dtype": torch.int32, "device": logits.device}
    return (
        torch.randint(1, vocabulary, (batch, positions - 1), **like),
        torch.full([batch], frames, **like),
        torch.full([batch], positions - 1, **like),
    )
