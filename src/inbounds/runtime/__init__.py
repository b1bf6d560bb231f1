"""What makes an operator of a check, a reference and some kernels, and runs it."""

import torch  # noqa: F401 (before any module here is half loaded: see `inbounds/__init__.py`)
