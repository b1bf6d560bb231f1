"""`pytest --inbounds`. Without the flag it only adds its options, and imports nothing.

The plug-in itself is `inbounds.frontends.pytest_plugin`.
"""

from typing import Any


def pytest_addoption(parser: Any) -> None:
    group = parser.getgroup("inbounds")
    group.addoption(
        "--inbounds",
        action="store_true",
        help="run each test under guard pages, so that a CUDA kernel's overrun fails that test",
    )
    group.addoption(
        "--inbounds-side",
        choices=("after", "before"),
        default="after",
        help="which end of each tensor is guarded (default: after)",
    )


def pytest_load_initial_conftests(early_config: Any) -> None:
    """Before any `conftest.py`, which may use the GPU."""
    if early_config.known_args_namespace.inbounds:
        from inbounds.frontends import pytest_plugin

        pytest_plugin.start(early_config)
