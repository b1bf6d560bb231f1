"""Query a million random points a step, as in the bug report."""

import argparse

import ash
import scene
import torch
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("seed", type=int)
parser.add_argument("first", type=int, help="the first step to run")
parser.add_argument("stop", type=int, help="the step to stop before")
parser.add_argument("--keep", choices=["all", "inside", "outside"], default="all")
parser.add_argument("--no-grad", action="store_true")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
if args.fixed:
    import fix  # noqa: F401

torch.manual_seed(0)
torch.set_grad_enabled(not args.no_grad)
grid = scene.build(ash)
decoder = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 1)).cuda()

for step in range(args.first, args.stop):
    print("step", step)
    points = scene.batch(args.seed, step)
    if args.keep != "all":
        inside = (points.abs() < scene.EDGE).all(1)
        points = points[inside if args.keep == "inside" else ~inside]
    features, _ = grid(points, interpolation="linear")
    loss = decoder(features).square().mean()
    if loss.requires_grad:
        loss.backward()
    torch.cuda.synchronize()
