"""Putting rows of the table in place, and taking them out again: a file for each kind of row."""

import torch  # noqa: F401 (before any module here is half loaded: see `patching/startup.py`)
