"""PyTorch's and torchvision's own operators: as they are, in deterministic mode, and with ours."""
