"""NaN or infinity: the first one that reaches the loss, the weights or a failure.

Healthy programs are full of infinities, so making one is no bug. The first run marks each tensor
that holds one with the call where it began, and hands the mark on to the results that it spoils.
Only a mark that arrives somewhere that matters is reported. A replay then examines that call.
"""
