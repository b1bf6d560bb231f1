"""Make the package, and nothing else in this process, see another system's standard library."""

import builtins
import os
import shutil
import signal
import sys

LINUX_ONLY = {"os": ["O_PATH", "sched_getaffinity", "pidfd_open"], "signal": []}
POSIX_ONLY = {
    "os": ["execve", "fork", "getuid", "killpg", "register_at_fork", "setsid", "symlink", "uname"],
    "signal": ["SIGALRM", "SIGHUP", "SIGKILL", "SIGUSR1", "pthread_kill", "setitimer"],
}
POSIX_MODULES = {"fcntl", "grp", "pty", "pwd", "resource", "selectors", "termios"}


class Without:
    def __init__(self, module, names, **changed):
        vars(self).update(changed, _module=module, _names=names)

    def __getattr__(self, name):
        if name in self._names:
            raise AttributeError(f"module {self._module.__name__!r} has no attribute {name!r}")
        return getattr(self._module, name)

    def __setattr__(self, name, value):
        setattr(self._module, name, value)


def to_be(platform):
    is_windows = platform == "win32"
    seen = {"sys": Without(sys, (), platform=platform)}
    for module in (os, signal):
        name = module.__name__
        seen[name] = Without(module, LINUX_ONLY[name] + POSIX_ONLY[name] * is_windows)
    load = builtins.__import__

    def importing(name, globals=None, *rest, **options):
        if (globals or {}).get("__name__", "").startswith("inbounds"):
            if is_windows and name in POSIX_MODULES:
                raise ModuleNotFoundError(name)
            if name in seen:
                return seen[name]
        return load(name, globals, *rest, **options)

    builtins.__import__ = importing


def windows_programs(folder):
    """Its two commands for processes, as far as the package uses them."""
    assert shutil.which("ps")
    bodies = {
        "tasklist": 'ps -p "${2##* }" >/dev/null && echo "\\"${2##* }\\""',
        "taskkill": 'kill -9 "-$4"',
    }
    for name, body in bodies.items():
        (folder / name).write_text(f"#!/bin/bash\n{body}\n")
        (folder / name).chmod(0o755)
