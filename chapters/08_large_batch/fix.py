import torch
from torch import Tensor
from torchaudio.functional import rnnt_loss


def rnnt_loss_in_pieces(
    logits: Tensor, targets: Tensor, frames: Tensor, tokens: Tensor, blank: int = -1
) -> Tensor:
    """Each utterance's loss. Its .mean() is what rnnt_loss gives by default."""
    size = (2**31 - 1) // logits[0].numel()  # the utterances that fit in one call
    assert size > 0, "one utterance alone has 2**31 logits or more, so shorten it"
    pieces = [tensor.split(size) for tensor in (logits, targets, frames, tokens)]
    losses = []
    for scores, text, t, u in zip(*pieces, strict=True):
        # torchaudio refuses padding beyond the piece's own longest utterance.
        scores = scores[:, : t.max(), : u.max() + 1].contiguous()
        text = text[:, : u.max()].contiguous()
        losses.append(rnnt_loss(scores, text, t, u, blank, reduction="none"))
    return torch.cat(losses)
