import torch
from torch import Tensor
from torchaudio.functional import rnnt_loss


def rnnt_loss_in_pieces(
    logits: Tensor, targets: Tensor, frames: Tensor, tokens: Tensor, blank: int = -1
) -> Tensor:
    """Each utterance's loss. Call this in place of rnnt_loss, and take its .mean()."""
    size = (2**31 - 1) // logits[0].numel()  # the utterances that fit in one call
    pieces = [tensor.split(size) for tensor in (logits, targets, frames, tokens)]
    losses = []
    for scores, text, t, u in zip(*pieces, strict=True):
        # torchaudio refuses padding beyond the piece's own longest utterance.
        scores = scores[:, : t.max(), : u.max() + 1].contiguous()
        text = text[:, : u.max()].contiguous()
        losses.append(rnnt_loss(scores, text, t, u, blank, reduction="none"))
    return torch.cat(losses)
