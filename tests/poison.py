"""Junk in place of whatever uninitialised memory happens to hold."""

import math

import torch


def poisoned(allocator_for):
    """`memory.allocator_for`, but each tensor comes full of junk."""

    def allocate(device, shape, strides, dtype):
        junk = math.nan if dtype.is_floating_point else 0xFF if dtype == torch.uint8 else 12345
        return allocator_for(device)(shape, strides, dtype).fill_(junk)

    return lambda device: lambda *arguments: allocate(device, *arguments)
