"""How the book's tools start a Jupyter kernel."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from traitlets.config import Config


@contextlib.contextmanager
def private_sockets() -> Iterator[Config]:
    """Reach the kernel through files that only this user can open, and not over TCP."""
    with tempfile.TemporaryDirectory() as folder:
        yield Config(KernelManager={"transport": "ipc", "ip": str(Path(folder) / "kernel")})
