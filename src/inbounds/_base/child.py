"""The program of an isolated script: `python child.py SETUP ARGUMENT (script | -m module) args`.

It runs the script as Python would. Before that it calls SETUP, a "module:function", with ARGUMENT.
With an empty SETUP nothing of this package is imported.
"""

import atexit
import os
import pkgutil
import runpy
import sys
import types
from collections.abc import Sequence
from pathlib import Path


def main(setup: str, argument: str, *command: str) -> None:
    atexit.register(_report_pending_fault)
    if setup:
        sys.path.append(str(Path(__file__).parents[2]))  # the package need not be installed
        pkgutil.resolve_name(setup)(argument)

    try:
        _run(command)
    except Exception as error:
        frames = error.__traceback__
        for _ in range(2):  # this frame and `_run`'s are not the script's
            frames = frames and frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)


def _run(command: Sequence[str]) -> None:
    if command[0] == "-m":
        sys.argv = list(command[1:])
        sys.path.insert(0, os.getcwd())
        runpy.run_module(command[1], run_name="__main__", alter_sys=True)
        return

    script = command[0]
    sys.argv = list(command)
    sys.path.insert(0, str(Path(script).resolve().parent))
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    module.__file__ = script
    exec(compile(Path(script).read_bytes(), script, "exec"), vars(module))


def _report_pending_fault() -> None:
    """Ask CUDA itself. A fault is often met by a library with other words for it, or by nobody."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return
    try:
        torch.cuda.synchronize()
    except RuntimeError as error:
        print(f"\nAt exit: {str(error).splitlines()[0]}", file=sys.stderr, flush=True)
        os._exit(1)


if __name__ == "__main__":
    # Python has put this file's folder on the path, where it could hide the script's modules.
    sys.path[:] = [entry for entry in sys.path if entry != str(Path(__file__).resolve().parent)]
    main(*sys.argv[1:])
