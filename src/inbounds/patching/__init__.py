"""The switch, which routes upstream's entry points to this package.

`routes` is the table, `rows` defines its three kinds of row, `switch` decides which rows are on,
and `install` puts them in place. All that `inbounds run` imports before the script starts, which is
the first three with `conditions` and `startup`, must not import torch.
"""
