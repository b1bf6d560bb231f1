"""What `isolate` starts: `python child.py SIDE script args`. SIDE is a guard side, or empty.

It is run by its path and imports nothing of this package unless it must, so that a script which
does not use torch does not pay for it.
"""

import atexit
import os
import sys
import types
from pathlib import Path


def report_pending_fault() -> None:
    """Ask CUDA itself. A fault is often met by a library with other words for it, or by nobody."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return
    try:
        torch.cuda.synchronize()
    except RuntimeError as error:
        print(f"\nAt exit: {str(error).splitlines()[0]}", file=sys.stderr, flush=True)
        os._exit(1)


def main(side: str, script: str, *args: str) -> None:
    atexit.register(report_pending_fault)
    if side:
        sys.path.append(str(Path(__file__).parents[2]))
        from inbounds.diagnose.guard import guard_pages

        guard_pages(side)  # type: ignore[arg-type]
    sys.argv = [script, *args]
    sys.path.insert(0, str(Path(script).resolve().parent))
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    module.__file__ = script
    try:
        exec(compile(Path(script).read_bytes(), script, "exec"), vars(module))
    except Exception as error:
        frames = error.__traceback__.tb_next if error.__traceback__ else None  # all but this one
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
