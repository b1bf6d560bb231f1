"""`pytest --inbounds`: run each test under guard pages, and blame the test that faults.

A CUDA fault ends a process's use of the GPU, and would fail every later test too. So the tests run
in a second pytest, `worker.py`, which `controller.py` replaces after each fault.
"""

import os
from pathlib import Path
from typing import Any

from inbounds.frontends.pytest_plugin.channel import VARIABLE
from inbounds.frontends.pytest_plugin.controller import Controller


def start(config: Any) -> None:
    folder = os.environ.pop(VARIABLE, None)  # a test may start a pytest of its own
    if folder is None:
        config.pluginmanager.register(Controller(config))
        return

    from inbounds.frontends.pytest_plugin.worker import Worker  # which imports torch

    config.pluginmanager.register(Worker(config, Path(folder)))
