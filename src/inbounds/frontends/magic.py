"""`%%diagnose`, after `%load_ext inbounds`. The cell never runs in the kernel itself."""

import argparse
import ast
import dataclasses
import shlex
from typing import Any, NoReturn

from inbounds._base import notebook
from inbounds._base.errors import ArgumentError
from inbounds._base.workspace.folder import temporary_folder
from inbounds.diagnose.diagnosis import diagnose
from inbounds.diagnose.report import Report
from inbounds.frontends import diagnose as command

NAME = "diagnose"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise _usage_error(f"{message}\n{self.format_usage()}")


def register(shell: Any) -> None:
    magic = _Magic(shell)
    shell.events.register("post_run_cell", magic.note_result)
    shell.register_magic_function(magic.diagnose, magic_kind="cell", magic_name=NAME)


class _Magic:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._failed: set[int] = set()  # the numbers of cells that raised, since we were loaded

    def note_result(self, result: Any) -> None:
        if result is not None and not result.success:
            self._failed.add(result.execution_count)

    def diagnose(self, line: str, cell: str) -> Report:
        """Name the offending tensor in this cell: `%%diagnose [--alone] [options]`.

        If the cell uses names from earlier cells, those cells are run first, in each process. The
        options are those of `inbounds diagnose`. The report is the cell's result.
        """
        parser = _Parser(prog=f"%%{NAME}", add_help=False, allow_abbrev=False)
        parser.add_argument("--alone", action="store_true")
        command.add_search_options(parser)
        try:
            options = parser.parse_args(shlex.split(line))
        except ValueError as error:
            parser.error(str(error))

        number = len(self._history()) - 1
        this = notebook.Cell(_name(number), f"\n{cell}", may_fail=False)  # below the magic's line
        earlier = self._earlier_cells(cell) if not options.alone and self._borrows(cell) else []
        if earlier:
            print(f"inbounds: each run begins with {', '.join(each.name for each in earlier)}.")

        with temporary_folder() as folder:
            notebook.write_cells(file := folder / "session.ipynb", [*earlier, this])
            try:
                report = diagnose(file, progress=_show, **command.search_options(options))
            except ArgumentError as error:
                raise _usage_error(str(error)) from None
        return dataclasses.replace(report, command=(this.name,))

    def _history(self) -> list[str]:
        """By number. The last is the cell that is running."""
        return self._shell.history_manager.input_hist_raw

    def _borrows(self, cell: str) -> bool:
        """Whether the cell may read a variable of the session's before it has set that itself."""
        try:
            tree = ast.parse(self._shell.transform_cell(cell))
        except SyntaxError:  # which the run will report
            return False

        session = self._shell.user_ns.keys() - self._shell.user_ns_hidden.keys()
        for statement in tree.body:
            read, bound = _names(statement)
            if session & (read - _bound_first(statement)):
                return True
            session -= bound
        return False

    def _earlier_cells(self, cell: str) -> list[notebook.Cell]:
        """Without those that failed, as far as is known, and without this one's earlier tries."""
        return [
            notebook.Cell(_name(number), source, may_fail=True)
            for number, source in enumerate(self._history()[:-1])
            if number not in self._failed
            and source.strip() not in ("", cell.strip())
            and not source.lstrip().startswith(f"%%{NAME}")
        ]


def _names(statement: ast.AST) -> tuple[set[str], set[str]]:
    """Those that it reads, and those that it binds, at any depth."""
    read: set[str] = set()
    bound: set[str] = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.Name):
            (read if isinstance(node.ctx, ast.Load) else bound).add(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            read.add(node.target.id)
        elif isinstance(node, ast.alias):
            bound.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            bound.add(node.name)
    return read, bound


def _bound_first(statement: ast.stmt) -> set[str]:
    """A loop's variable and a function's parameters, which are set before the body reads them."""
    names = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.For | ast.comprehension):
            names |= _names(node.target)[1]
        elif isinstance(node, ast.arg):
            names.add(node.arg)
    return names


def _name(number: int) -> str:
    return f"{notebook.SESSION_CELL}{number}]"


def _show(message: str) -> None:
    print(f"inbounds: {message}", flush=True)


def _usage_error(message: str) -> Exception:
    """IPython shows it without a traceback."""
    from IPython.core.error import UsageError

    return UsageError(message)
