"""Plain PyTorch that the references of several operators share."""

import torch  # noqa: F401 (before any module here is half loaded: see `inbounds/__init__.py`)
