"""Query one point. Usage: python one_point.py X Y Z [--fixed]"""

import sys

import ash
import scene
import torch

if "--fixed" in sys.argv:
    import fix  # noqa: F401

grid = scene.build(ash)
point = torch.tensor([[float(word) for word in sys.argv[1:4]]], device="cuda")
_, cell, _, mask = grid.query(point / scene.CELL_SIZE)
print(f"cell index {cell.item()}, mask {mask.item()}")

features, _ = grid(point, interpolation="linear")
print("features", *(f"{round(value, 4) + 0:.4f}" for value in features[0].tolist()))
