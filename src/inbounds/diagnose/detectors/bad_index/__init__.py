"""Bad index: the one element of an argument that is enough to make a call fail.

No table says which argument of which call is an index. All integers are set to zero, and the most
extreme values are put back one at a time. Floats come next, since a box names its image in one.

`shadows.py` finds an index that is wrong because int32 or a float could not hold it.
"""
