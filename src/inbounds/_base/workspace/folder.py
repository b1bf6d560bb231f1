"""The temporary folder that takes a program's writes, and the variables that send them there."""

import contextlib
import ctypes
import getpass
import os
import site
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from inbounds._base import errors
from inbounds._base.native import BuildFailed, build_library
from inbounds._base.processes import Setup
from inbounds._base.workspace import janitor

SITE = Path(__file__).with_name("site")
STUB = "/./././."  # as in tree.h
LONGEST_PARENT = 50  # characters, so that a socket's path fits in the workspace
UNPROTECTED = "/dev/shm, and whatever is sent over the network or to a server, such as a tracker"

# Compiled kernels and downloads. What one run adds here the next may use, to save minutes.
_CACHES_AT_HOME = (".triton", ".nv", ".cupy")
_CACHES_BY_NAME = ("torch", "torch_extensions", "huggingface")
_CACHE_VARIABLES = (
    "CUDA_CACHE_PATH",
    "HF_HOME",
    "HF_HUB_CACHE",
    "PYTHONPYCACHEPREFIX",
    "TORCH_EXTENSIONS_DIR",
    "TORCH_HOME",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
)


class Workspace:
    """Get one from `opened`.

    Attributes:
        folder: for the caller's own files too. Writes to it go through.
        writable: the user's paths to which writes go through.
        obstacle: why there is no overlay, if so. Python's writes are then refused.
    """

    def __init__(self, folder: Path, writable: Collection[Path]) -> None:
        self.folder = folder
        self.writable = tuple(writable)
        self.obstacle: str | None = None
        self._library: Path | None = None
        if self.protects:
            try:
                self._library = build_overlay(folder)
            except (BuildFailed, OSError) as error:
                self.obstacle = str(error).splitlines()[0]

        settings = (self._library or "", SITE, *self.writable)
        (folder / "settings").write_bytes(b"".join(os.fsencode(s) + b"\0" for s in settings))
        self._lay_out()

    @property
    def protects(self) -> bool:
        return Path("/").resolve() not in self.writable

    def new_folder(self) -> Path:
        """An empty one for the caller, which outlasts the runs."""
        return Path(tempfile.mkdtemp(prefix="kept-", dir=self.folder))

    def notice(self) -> str:
        """What to tell the user before the first run: what is protected, and what is not."""
        if not self.protects:
            return "With / writable, no file is protected. Each run may be stopped midway."
        allowed = f", but for {', '.join(map(str, self.writable))}" if self.writable else ""
        if self.obstacle:
            return (
                f"Writes cannot be sent elsewhere here: {self.obstacle} So Python's writes are "
                f"refused{allowed}. Not protected: files that compiled code or other programs "
                f"write, {UNPROTECTED}."
            )
        is_confined = ctypes.CDLL(str(self._library)).inbounds_can_confine()
        gap = "" if is_confined else "files that statically linked programs write, "
        return (
            f"Your files stay as they are{allowed}: each run's writes go to a temporary folder. "
            f"Not protected: {gap}{UNPROTECTED}."
        )

    @contextlib.contextmanager
    def run(
        self, env: Mapping[str, object], at_start: Setup | None = None
    ) -> Iterator[dict[str, object]]:
        """Gives `env` with our variables added. Afterwards the run's processes and writes are gone.

        Every Python process of the run calls `at_start` before its own code.
        """
        (self.folder / "run/at_start").write_text("\n".join(at_start or ()), encoding="utf-8")
        variables = {**env, janitor.VARIABLE: self.folder}
        merged = {**os.environ, **env}
        for name, first in (("PYTHONPATH", SITE), ("LD_PRELOAD", self._library)):
            if first:
                variables[name] = os.pathsep.join(map(str, filter(None, [first, merged.get(name)])))

        try:
            yield variables
        finally:
            janitor.end_processes(self.folder)
            janitor.remove_shared_memory(self.folder)
            self._start_afresh(_caches(merged))

    def _lay_out(self) -> None:
        (self.folder / "run").mkdir()
        if self._library:
            (self.folder / "run/files").symlink_to(STUB)

    def _start_afresh(self, caches: Collection[Path]) -> None:
        last = (self.folder / "run").rename(self.folder / "last")
        self._lay_out()
        for cache in caches if self._library else ():
            written = Path(f"{last}/files{cache}")
            if written.is_dir() and written.resolve() == written:  # so that no stub leads to it
                with contextlib.suppress(OSError):
                    _remove_build_locks(written)
                    written.rename(self._make_room_for(cache))
        janitor.remove(last)

    def _make_room_for(self, path: Path) -> Path:
        """Spread the folders above it, as `tree.h` would, and return its free entry."""
        for parent in reversed(path.parents):
            ours = Path(f"{self.folder}/run/files{parent}")
            if ours.is_dir() and not ours.is_symlink():
                continue
            entries = list(parent.iterdir()) if parent.exists() else []
            ours.unlink(missing_ok=True)
            ours.mkdir()
            for entry in entries:
                target = os.readlink(entry) if entry.is_symlink() else f"{STUB}{entry}"
                os.symlink(target, ours / entry.name)

        free = Path(f"{self.folder}/run/files{path}")
        free.unlink(missing_ok=True)
        return free


@contextlib.contextmanager
def opened(writable: Collection[str | os.PathLike[str]] = ()) -> Iterator[Workspace]:
    """A workspace, which is removed with its processes even if this process is killed."""
    if janitor.VARIABLE in os.environ:
        raise errors.ArgumentError(
            "This program is itself being run by inbounds, and runs cannot be nested."
        )
    for path in writable:
        if not os.path.exists(path):
            raise errors.ArgumentError(
                f"`writable` has {os.fspath(path)!r}, which does not exist. Make it first."
            )

    with temporary_folder() as folder:
        yield Workspace(folder, [Path(path).resolve() for path in writable])


@contextlib.contextmanager
def temporary_folder() -> Iterator[Path]:
    """One that is removed even if this process is killed."""
    folder = Path(tempfile.mkdtemp(prefix="inbounds-", dir=_parent_folder())).resolve()
    command = [sys.executable, "-I", "-S", janitor.__file__, str(folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as process:
        try:
            yield folder
        finally:
            process.communicate(b"\n")


def build_overlay(folder: Path) -> Path:
    if sys.platform != "linux":
        raise BuildFailed("That needs Linux.")
    library = build_library(Path(__file__).with_name("overlay.c"), folder)
    ctypes.CDLL(str(library))  # LD_PRELOAD would only warn, if the folder allowed no programs
    return library


def _parent_folder() -> str:
    """LD_PRELOAD cannot name a path with a space or a colon in it."""
    usual = os.path.realpath(tempfile.gettempdir())
    is_fit = len(usual) <= LONGEST_PARENT and not set(usual) & set(" :")
    return usual if is_fit or sys.platform == "win32" else "/tmp"


def _remove_build_locks(cache: Path) -> None:
    """A run that is stopped while it builds an extension leaves one, and the next would wait."""
    for lock in (*cache.glob("*/lock"), *cache.glob("*/*/lock")):
        if lock.resolve() == lock:  # so it is not the user's
            lock.unlink()


def _caches(env: Mapping[str, object]) -> list[Path]:
    """The outermost first, and none that holds the working directory."""
    home = Path(str(env.get("HOME") or "~")).expanduser()
    shared = Path(str(env.get("XDG_CACHE_HOME") or home / ".cache"))
    folders: list[object] = [
        *(home / name for name in _CACHES_AT_HOME),
        *(shared / name for name in _CACHES_BY_NAME),
        *(env.get(name) for name in _CACHE_VARIABLES),
        sysconfig.get_path("stdlib"),  # for its bytecode
        *site.getsitepackages(),
    ]
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        folders.append(Path(tempfile.gettempdir(), f"torchinductor_{getpass.getuser()}"))
    paths = {Path(str(folder)).resolve() for folder in folders if folder}
    return sorted(path for path in paths if not Path.cwd().is_relative_to(path))
