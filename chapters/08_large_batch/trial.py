"""Does the last utterance get the same loss and gradient in its batch as alone?"""

import argparse
from functools import partial

import torch
from fix import rnnt_loss_in_pieces
from torchaudio.functional import rnnt_loss
from utterances import transcripts_for

from inbounds import remedies

LOSSES = {
    "torchaudio": partial(rnnt_loss, reduction="none"),
    "pieces": rnnt_loss_in_pieces,
    "inbounds": partial(remedies.rnnt_loss, reduction="none"),
}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("shape", type=int, nargs=4, help="of the logits")
parser.add_argument("--dtype", choices=["float16", "float32"], default="float16")
parser.add_argument("--loss", choices=LOSSES, default="torchaudio")
args = parser.parse_args()


def of_last_utterance(
    name: str, logits: torch.Tensor, *transcripts: torch.Tensor
) -> list[torch.Tensor]:
    logits = logits.detach().requires_grad_()
    losses = LOSSES[name](logits, *transcripts, blank=0)
    (gradient,) = torch.autograd.grad(losses, logits, torch.ones_like(losses))
    return [losses[-1], gradient[-1]]


torch.manual_seed(0)
logits = torch.randn(args.shape, dtype=getattr(torch, args.dtype), device="cuda")
batch = (logits, *transcripts_for(logits))
alone = of_last_utterance("torchaudio", *(tensor[-1:] for tensor in batch))
together = of_last_utterance(args.loss, *batch)
print("right" if all(map(torch.equal, alone, together)) else "wrong")
