"""Which process of a job this is, and how far it has come."""

import os

import torch

steps = 0  # of any optimizer, finished in this process


def rank() -> int | None:
    """Its rank in a distributed job, or None outside one."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank()
    given = os.environ.get("RANK", "")
    return int(given) if given.isdecimal() else None
