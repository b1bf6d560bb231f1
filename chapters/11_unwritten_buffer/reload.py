"""Save a model, load it again and tag a batch, on the GPU if there is one."""

import contextlib
import sys
import tempfile

import torch
from tagger import Tagger, TaggerConfig

from inbounds.remedies import fresh_memory

device = "cuda" if torch.cuda.is_available() else "cpu"
# With a number as its argument, that is what fresh memory holds during the loading.
memory = fresh_memory(int(sys.argv[1])) if sys.argv[1:] else contextlib.nullcontext()

torch.manual_seed(0)
with tempfile.TemporaryDirectory() as folder:
    Tagger(TaggerConfig()).save_pretrained(folder)
    with memory:
        tagger = Tagger.from_pretrained(folder).to(device)
input_ids = torch.randint(1000, (8, 512), device=device)
print("mean score", tagger(input_ids).mean().item())
