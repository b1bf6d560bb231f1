"""An extension and a registered op that rightly take CPU tensors, and a correct ctypes kernel."""

import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import native

kernels, lib = native.extension(), native.library()


def rescale_(matrix, scale):
    status = lib.scale_columns(matrix.data_ptr(), scale.data_ptr(), *matrix.shape)
    assert status == 0, status


torch.manual_seed(0)
cap = torch.tensor(2.0)
importance = torch.rand(45, device="cuda")
for counts in ([3, 11, 1, 8], [7, 2, 0], [1]):
    lengths = torch.tensor(counts)
    words = torch.randn(sum(counts), 45, device="cuda")
    sentences = kernels.segment_mean(words, lengths)
    expected = torch.stack([part.sum(0) / max(len(part), 1) for part in words.split(counts)])
    rescale_(sentences, importance)
    rescale_(sentences[-1:], importance)
    expected *= importance
    expected[-1] *= importance
    scores = kernels.swish_forward(torch.ops.trial.softcap(sentences, cap))
    expected = torch.nn.functional.silu(cap * torch.tanh(expected / cap))
    torch.testing.assert_close(scores, expected, rtol=1e-4, atol=1e-4)
print("ok")
