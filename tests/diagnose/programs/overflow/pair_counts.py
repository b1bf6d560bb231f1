"""Look up pairs of words in a flattened table, with the int32 ids that a tokeniser gives."""

import sys

import torch

WORDS = 50_000
device = "cuda" if torch.cuda.is_available() else "cpu"
counts = torch.ones(1, dtype=torch.uint8, device=device).expand(WORDS * WORDS)
words = torch.tensor([7, 120, 49_000, 31, 45_500, 2], dtype=torch.int32, device=device)
if "--mended" in sys.argv:
    words = words.long()

pairs = words[:-1] * WORDS + words[1:]
print(counts[pairs.long()].tolist())
