"""Out of bounds: which allocation a call overruns, on which side, and by reading or writing.

Guard pages make the call fault. In a replay every fence around it is opened, and then one at a
time is made read-only, and then closed. `probe/fences.py` says what fences and slack are.
"""
