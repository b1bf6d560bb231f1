"""torchaudio's transducer loss, for a batch of any size."""

import math

import torch
from torch import Tensor

from inbounds._base import errors

LARGEST_PIECE = 2**31 - 1  # logits, since torchaudio's kernels count them in an `int`


def rnnt_loss(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Tensor,
    target_lengths: Tensor,
    blank: int = -1,
    clamp: float = -1,
    reduction: str = "mean",
    fused_log_softmax: bool = True,
) -> Tensor:
    """``torchaudio.functional.rnnt_loss``, called on pieces that each have fewer than 2³¹ logits.

    The arguments and the result are torchaudio's, which must be installed. A batch that is small
    enough goes to it unchanged. Of a larger one, each piece is cut down to its own longest
    utterance and transcript, as torchaudio demands. Reading those lengths waits for the GPU.

    Raises:
        ArgumentError: if one utterance alone has too many logits, or the shapes do not agree.
    """
    from torchaudio.functional import rnnt_loss as original

    options = {"blank": blank, "clamp": clamp, "fused_log_softmax": fused_log_softmax}
    batch = (logits, targets, logit_lengths, target_lengths)
    if logits.numel() <= LARGEST_PIECE:
        return original(*batch, reduction=reduction, **options)

    errors.one_of("reduction", reduction, ("none", "mean", "sum"))
    _check_shapes(*batch)
    size = LARGEST_PIECE // math.prod(logits.shape[1:])
    pieces = zip(*(tensor.split(size) for tensor in batch), strict=True)
    losses = torch.cat([original(*_trimmed(*p), reduction="none", **options) for p in pieces])
    if reduction == "none":
        return losses
    return losses.mean() if reduction == "mean" else losses.sum()


def _check_shapes(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor
) -> None:
    """Splitting and trimming would hide these mistakes from torchaudio's own checks."""
    if logits.dim() != 4:
        raise errors.ArgumentError(
            f"`logits` has shape {tuple(logits.shape)}. "
            "Pass (batch, frames, tokens + 1, vocabulary)."
        )
    batch, frames, positions, vocabulary = logits.shape
    for name, tensor, shape in [
        ("targets", targets, (batch, positions - 1)),
        ("logit_lengths", logit_lengths, (batch,)),
        ("target_lengths", target_lengths, (batch,)),
    ]:
        if tensor.shape != shape:
            raise errors.ArgumentError(
                f"`{name}` has shape {tuple(tensor.shape)}, and `logits` has "
                f"{tuple(logits.shape)}. Pass one of shape {shape}."
            )
    if (each := frames * positions * vocabulary) > LARGEST_PIECE:
        raise errors.ArgumentError(
            f"`logits` has {each:,} elements for each utterance, and torchaudio can address "
            f"{LARGEST_PIECE:,}. Use shorter utterances or a smaller vocabulary."
        )


def _trimmed(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    frames, tokens = int(logit_lengths.max()), int(target_lengths.max())
    if logits.shape[1:3] != (frames, tokens + 1):  # a slice costs a copy of the gradient
        logits = logits[:, :frames, : tokens + 1]
    return logits.contiguous(), targets[:, :tokens].contiguous(), logit_lengths, target_lengths
