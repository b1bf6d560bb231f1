"""One training step of the last layers of a speech recogniser."""

import sys

import torch
from torch import nn
from torchaudio.functional import rnnt_loss

BATCH, FRAMES, TOKENS, VOCABULARY = int(sys.argv[1]), 300, 60, 5000
HALF = {"dtype": torch.float16, "device": "cuda"}
INT = {"dtype": torch.int32, "device": "cuda"}

torch.manual_seed(0)
hear, read = nn.Linear(80, 64, **HALF), nn.Embedding(VOCABULARY, 64, **HALF)
score = nn.Linear(64, VOCABULARY, **HALF)

sound = torch.randn(BATCH, FRAMES, 80, **HALF)
targets = torch.randint(1, VOCABULARY, (BATCH, TOKENS), **INT)
frames, tokens = torch.full([BATCH], FRAMES, **INT), torch.full([BATCH], TOKENS, **INT)

history = read(nn.functional.pad(targets, (1, 0)))
logits = score((hear(sound)[:, :, None] + history[:, None]).tanh())
loss = rnnt_loss(logits, targets, frames, tokens, blank=0)
print("loss", loss.item())
del logits
loss.backward()
