"""`--repro`: the failing call as a short script and its saved tensors.

One more replay goes to the finding's call. There the child (`observe`) saves the arguments and
spells the call in Python. The parent (`write`) puts a script around that, and runs it.
"""
