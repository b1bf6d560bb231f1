"""`inbounds run`: an environment in which every Python process patches itself."""

import os
from pathlib import Path

import torch

from inbounds.patching.switch import patch

DETERMINISTIC = "INBOUNDS_DETERMINISTIC"


def environment(deterministic: bool) -> dict[str, str]:
    variables = dict(os.environ)
    folders = (str(Path(__file__).with_name("site")), variables.get("PYTHONPATH"))
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    if deterministic:
        variables[DETERMINISTIC] = "1"
        variables.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    return variables


def begin() -> None:
    """Called in each such process, as soon as it has imported torch."""
    patch()
    if os.environ.get(DETERMINISTIC):
        torch.use_deterministic_algorithms(True)
        torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
