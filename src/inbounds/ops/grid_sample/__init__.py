"""`torch.nn.functional.grid_sample`, with a repeatable backward pass."""
