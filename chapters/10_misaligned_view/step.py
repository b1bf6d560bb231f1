"""Run the layer forward and backward on the GPU, and compare it with the CPU."""

import argparse
import copy

import torch
from fix import on_a_boundary
from layer import WIDTH, GatedAttention

from inbounds.remedies import aligned

TREATMENTS = {
    "nothing": lambda tensor: tensor,
    "contiguous": torch.Tensor.contiguous,
    "clone": torch.Tensor.clone,
    "on_a_boundary": on_a_boundary,
    "aligned": aligned,
}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--heads", type=int, default=2)
parser.add_argument("--tokens", type=int, default=96)
parser.add_argument("--apply", choices=TREATMENTS, default="nothing")
parser.add_argument("--to", choices=["query", "key", "value"], default="query")
args = parser.parse_args()


class Treated(GatedAttention):
    def attend(self, *tensors: torch.Tensor) -> torch.Tensor:
        named = dict(zip(["query", "key", "value"], tensors, strict=True))
        named[args.to] = TREATMENTS[args.apply](named[args.to])
        return super().attend(**named)


def step(layer: GatedAttention, *inputs: torch.Tensor) -> list[torch.Tensor]:
    out = layer(*inputs)
    out.square().mean().backward()
    return [out.cpu(), layer.project.weight.grad.cpu()]


torch.manual_seed(0)
layer = (GatedAttention if args.apply == "nothing" else Treated)(args.heads)
tokens, memory = torch.randn(1, args.tokens, WIDTH), torch.randn(1, 160, WIDTH)
on_cpu = step(copy.deepcopy(layer), tokens, memory)
on_gpu = step(layer.cuda(), tokens.cuda(), memory.cuda())
torch.testing.assert_close(on_gpu, on_cpu, rtol=1e-3, atol=1e-4)
