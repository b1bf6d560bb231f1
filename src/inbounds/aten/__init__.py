"""Repeatable versions of PyTorch's and torchvision's own operators, a file for each family.

Each public function takes the arguments of the operator that it replaces, as the dispatcher passes
them: those at the end are left out when they have their defaults. If it calls that same operator,
it gets the original. `patching/repeatable.py` says which function replaces what, and when.
"""
