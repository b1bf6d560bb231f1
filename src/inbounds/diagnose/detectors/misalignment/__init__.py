"""Misalignment: a tensor that lies where a kernel's wide loads cannot start.

A kernel that moves 16 bytes at once needs their address to be a multiple of 16. A new tensor's is,
but a view's need not be. The control hands the call copies that lie well, with the same values.
"""
