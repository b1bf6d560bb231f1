"""The oldest releases of PyTorch and Triton that the package can use."""

import re

import torch

OLDEST_TORCH = (2, 4)
OLDEST_TRITON = (3, 6)  # it comes with torch 2.10


def torch_is_older(release: tuple[int, int]) -> bool:
    return is_older(torch.__version__, release)


def require_torch() -> None:
    """The package names no version of torch among its needs, so that pip never replaces one."""
    if torch_is_older(OLDEST_TORCH):
        raise ImportError(
            f"inbounds needs torch {spelled(OLDEST_TORCH)} or later, and this is "
            f"{torch.__version__}. Upgrade torch, or run the program without inbounds."
        )


def is_older(version: str, oldest: tuple[int, int]) -> bool:
    return tuple(map(int, re.findall(r"\d+", version)[:2])) < oldest


def spelled(release: tuple[int, int]) -> str:
    return ".".join(map(str, release))
