"""Drift: a call that gives other bits when it is repeated, or whatever else makes two runs differ.

The repeats happen on the spot and their bytes are compared, so no hash stands in for equality, and
an unseeded script cannot be mistaken for a drifting one. A raw kernel cannot be repeated, so for
those the digests of two runs are compared instead.

If every call repeats, two whole runs are compared. The child's part of that is `trace` and
`sources`, and the parent's is `comparison` and `between_runs`.
"""
