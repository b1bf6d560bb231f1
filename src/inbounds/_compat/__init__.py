"""Every private name of PyTorch and Triton that the package uses, and what to do without it.

No other folder may use one. Each is looked up with `probe.private`, so that a release which
renames it costs some speed or a feature, and never the import.
"""

import torch  # noqa: F401 (before any module here is half loaded: see `inbounds/__init__.py`)
