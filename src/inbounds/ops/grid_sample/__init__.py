"""`torch.nn.functional.grid_sample`, with a repeatable backward pass."""

from inbounds.ops.grid_sample.function import grid_sample

__all__ = ["grid_sample"]
