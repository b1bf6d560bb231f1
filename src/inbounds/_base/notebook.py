"""Read a notebook's code. Also a program, which runs that: `python notebook.py NOTEBOOK args`.

The cells run in order in the notebook's folder, as in Jupyter, but in this one process and with no
kernel. IPython is imported only for a cell that needs it. Nothing of the package is imported.
"""

import ast
import builtins
import inspect
import json
import linecache
import os
import re
import sys
import traceback
import types
from pathlib import Path
from typing import Any, NamedTuple

SESSION_CELL = "In["  # how the name of a cell from a live session begins
MAY_FAIL = "raises-exception"  # Jupyter's tag for a cell whose error does not end the run
SKIPPED = "skip-execution"

# These magics only run the cell's body. Without them the body keeps its name and its line numbers.
_WRAPPING_MAGIC = re.compile(r"\A(\s*)(%%(?:time|prun|diagnose|capture(?! +\w))\b)")
_SHELL_NAMES = re.compile(r"\b(?:get_ipython|display)\(")

_caught_by_magics: list[BaseException] = []


class Cell(NamedTuple):
    name: str  # stands for the file's name in tracebacks and reports
    source: str
    may_fail: bool


def read_cells(path: Path) -> list[Cell]:
    """Raises ValueError, which names the cause, for a file that is no Python notebook."""
    try:
        book = json.loads(path.read_bytes())
        language = book.get("metadata", {}).get("kernelspec", {}).get("language", "python")
        cells = [
            _cell(f"{path} cell {number}", cell)
            for number, cell in enumerate(book["cells"], start=1)
            if cell["cell_type"] == "code" and SKIPPED not in _tags(cell)
        ]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(
            f"{path} is not a whole notebook of format 4 ({type(error).__name__}: {error}). "
            "Open it in Jupyter, and save it again."
        ) from None
    if not str(language).lower().startswith("python"):
        raise ValueError(f"{path} is a notebook in {language}, but only Python can be run.")
    return cells


def write_cells(path: Path, cells: list[Cell]) -> None:
    """As much of a notebook as `read_cells` needs. The cells keep their names."""
    entries = [
        {
            "cell_type": "code",
            "source": cell.source,
            "metadata": {"tags": [MAY_FAIL] * cell.may_fail, "inbounds_name": cell.name},
        }
        for cell in cells
    ]
    book = {"cells": entries, "metadata": {"inbounds_folder": os.getcwd()}}
    path.write_text(json.dumps(book), encoding="utf-8")


def _tags(cell: dict[str, Any]) -> list[str]:
    return cell.get("metadata", {}).get("tags", [])


def _cell(name: str, cell: dict[str, Any]) -> Cell:
    name = cell.get("metadata", {}).get("inbounds_name", name)
    return Cell(name, "".join(cell["source"]), MAY_FAIL in _tags(cell))


def main(file: str, *args: str) -> None:
    path = Path(file)
    cells = read_cells(path)
    os.chdir(json.loads(path.read_bytes()).get("metadata", {}).get("inbounds_folder", path.parent))
    os.environ["MPLBACKEND"] = "agg"
    sys.argv = [file, *args]
    sys.path.insert(0, os.getcwd())
    sys.excepthook = traceback.print_exception  # Python's own does not know the cells' lines

    module = sys.modules["__main__"] = types.ModuleType("__main__")
    for cell in cells:
        try:
            _run(cell, module)
        except Exception as error:
            if not cell.may_fail:
                raise
            print(f"{cell.name} raised {type(error).__name__}, as it may.", file=sys.stderr)


def _run(cell: Cell, module: types.ModuleType) -> None:
    # With no time stamp the entry is never dropped. Triton reads its kernels' source from here.
    lines = f"{cell.source}\n".splitlines(keepends=True)
    linecache.cache[cell.name] = (len(cell.source), None, lines, cell.name)

    source = _WRAPPING_MAGIC.sub(r"\1# \2", cell.source)
    if _SHELL_NAMES.search(source) or not _is_python(source):
        blank_lines = source[: len(source) - len(source.lstrip())].count("\n")
        source = "\n" * blank_lines + _as_python(source, module)

    code = compile(source, cell.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    result = eval(code, vars(module))
    if code.co_flags & inspect.CO_COROUTINE:
        import asyncio  # which takes longer than all the rest

        asyncio.run(result)
    if _caught_by_magics:
        raise _caught_by_magics.pop()


def _keep_error(*_: object, **__: object) -> None:
    """Some magics, such as `%run`, only show an error. It is to end the run all the same."""
    if error := sys.exc_info()[1]:
        _caught_by_magics[:] = [error]


def _is_python(source: str) -> bool:
    try:
        ast.parse(source)
    except SyntaxError:
        return False
    return True


def _as_python(source: str, module: types.ModuleType) -> str:
    """Have IPython turn magics and shell commands into calls, and be there to take those."""
    try:
        from IPython.core.interactiveshell import InteractiveShell
        from IPython.display import display
        from traitlets.config import Config
    except ImportError:
        vars(builtins).setdefault("display", print)
        if re.search(r"^\s*[%!]", source, re.MULTILINE):
            raise ImportError("This notebook has magics, which need IPython. Install it.") from None
        return source

    if not InteractiveShell.initialized():
        config = Config(HistoryManager={"enabled": False})
        shell = InteractiveShell.instance(user_module=module, config=config)
        shell.enable_matplotlib = lambda gui=None: (gui, "agg")  # there is nowhere to draw
        shell.showtraceback = _keep_error
        for name in ("exit", "quit"):  # these lead to the shell, and so rename every variable
            vars(module).pop(name, None)
        vars(builtins).update(display=display, get_ipython=shell.get_ipython)
    return InteractiveShell.instance().transform_cell(source)


if __name__ == "__main__":
    # Python has put this file's folder on the path, where it could hide the script's modules.
    sys.path[:] = [entry for entry in sys.path if entry != str(Path(__file__).resolve().parent)]
    main(*sys.argv[1:])
