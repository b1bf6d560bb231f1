"""Query one point. Usage: one_point.py LIBRARY X Y Z [patched]"""

import sys

import scene
import torch

grid = scene.build(sys.argv[1], patched="patched" in sys.argv)
point = torch.tensor([[float(word) for word in sys.argv[2:5]]], device="cuda")
_, cell, _, mask = grid.query(point / scene.CELL_SIZE)
print(f"cell index {cell.item()}, mask {mask.item()}")
features, _ = grid(point, interpolation="linear")
print("features", *(f"{round(value, 4) + 0:.4f}" for value in features[0].tolist()))
