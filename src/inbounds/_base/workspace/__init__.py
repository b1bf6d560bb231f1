"""Run a user's program again and again, without changing their files or leaving anything behind.

`folder.py` is the parent's side. `overlay.c` and `inside.py` act in the program's processes, and
`janitor.py` cleans up, even after the parent was killed.
"""
