"""Put tensors of our own where the wrapped offsets lead, and see what becomes of them.

PyTorch's allocator cuts tensors out of a free segment in order. So this makes one large
segment, and fills it with a bystander, the logits and then torchaudio's gradient.
"""

import json
import math

import torch
from torchaudio.functional import rnnt_loss
from utterances import transcripts_for

SHAPE = (24, 300, 61, 5000)
HALF = {"dtype": torch.float16, "device": "cuda"}

torch.manual_seed(0)
torch.empty(2**31 + 2 * math.prod(SHAPE) + 2**28, **HALF)  # freed at once
bystander = torch.zeros(2**31, **HALF)
logits = torch.randn(SHAPE, **HALF)
assert logits.data_ptr() == bystander.data_ptr() + bystander.nbytes
transcripts = transcripts_for(logits)


def losses() -> torch.Tensor:
    return rnnt_loss(logits, *transcripts, blank=0, reduction="none")


def fingerprints() -> torch.Tensor:
    """For each row of the logits, the sum of its bits."""
    sums = [each.view(torch.int32).sum(-1).cpu() for each in logits]
    return torch.stack(sums).flatten()


before, first = fingerprints(), losses()
overwritten = (fingerprints() != before).nonzero()[:, 0]

torch.manual_seed(0)
logits.normal_()  # as they were
assert torch.equal(fingerprints(), before)
bystander.normal_(std=5)
swayed = (losses() != first).nonzero()[:, 0]
print(json.dumps({"swayed": swayed.tolist(), "overwritten": overwritten.tolist()}))
