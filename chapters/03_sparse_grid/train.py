"""Query a million random points a step, as in the report, and print each step before it runs."""

import argparse

import scene
import torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("library", choices=["ash", "reconstruction"])
parser.add_argument("seed", type=int)
parser.add_argument("first", type=int)
parser.add_argument("stop", type=int)
parser.add_argument("--keep", choices=["all", "inside", "outside"], default="all")
parser.add_argument("--no-grad", action="store_true")
parser.add_argument("--patched", action="store_true")
args = parser.parse_args()

torch.manual_seed(0)
torch.set_grad_enabled(not args.no_grad)
grid = scene.build(args.library, args.patched)
decoder = torch.nn.Sequential(
    torch.nn.Linear(3, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1)
).cuda()
for step in range(args.first, args.stop):
    print("step", step)
    points = scene.batch(args.seed, step)
    if args.keep != "all":
        points = points[(points.abs() < scene.EDGE).all(1) == (args.keep == "inside")]
    features, _ = grid(points, interpolation="linear")
    loss = decoder(features).square().mean()
    if loss.requires_grad:
        loss.backward()
    torch.cuda.synchronize()
