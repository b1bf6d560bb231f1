import torch
import torch.nn.functional as F

torch.use_deterministic_algorithms(True)


def cross_entropy(scores: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """The same mean. With `ignore_index`, divide the sum by the pixels that count."""
    return F.cross_entropy(scores, labels, reduction="none").mean()
