"""Drift: the first call that gives different bits when it is repeated on the same inputs.

The repeats happen on the spot and their bytes are compared, so no hash stands in for equality, and
an unseeded script cannot be mistaken for a drifting one. A raw kernel cannot be repeated, so for
those the digests of two runs are compared instead.
"""
