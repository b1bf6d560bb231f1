"""What the user asked to have run: a script, a folder, a module, a notebook or any command."""

import os
import re
import shlex
import shutil
import sys
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from inbounds._base import errors, notebook

_SHELL_SUFFIXES = (".sh", ".bash", ".zsh", ".slurm", ".sbatch")
_DATA_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".cfg", ".txt", ".md", ".csv", ".pt", ".pth")


@dataclass(frozen=True)
class Target:
    """Get one from a class method, which refuses a mistaken target with a hint.

    Attributes:
        argv: the whole command line.
        shown: the target as the user gave it.
        is_python: whether `argv` starts this interpreter on the user's code.
        own_code: the beginnings of the file names that are the user's, wherever they lie.
    """

    argv: tuple[str, ...]
    shown: tuple[str, ...]
    is_python: bool = True
    own_code: tuple[str, ...] = ()

    @classmethod
    def script(cls, script: str | os.PathLike[str], args: Sequence[object] = ()) -> "Target":
        """A Python file, a notebook, or a folder or archive with a `__main__.py`."""
        name, path = os.fspath(script), Path(script).absolute()
        words = tuple(map(str, args))
        _refuse_mistakes(name, words)

        if path.suffix == ".ipynb":
            try:
                notebook.read_cells(path)
            except ValueError as error:
                raise errors.ArgumentError(str(error)) from None
            argv = (sys.executable, notebook.__file__, str(path), *words)
            return cls(argv, (name, *words), own_code=(str(path), notebook.SESSION_CELL))
        return cls((sys.executable, str(path), *words), (name, *words), own_code=(str(path),))

    @classmethod
    def module(cls, name: str | os.PathLike[str], args: Sequence[object] = ()) -> "Target":
        words = ("-m", os.fspath(name), *map(str, args))
        if "/" in words[1] or (words[1].endswith(".py") and os.path.isfile(words[1])):
            raise errors.ArgumentError(
                f"{words[1]!r} is a path, but -m takes a module's name. Leave -m out."
            )
        return cls((sys.executable, *words), words)

    @classmethod
    def command(cls, program: str | os.PathLike[str], args: Sequence[object] = ()) -> "Target":
        """Any program, such as `torchrun` or `bash`. No shell is involved."""
        name, words = os.fspath(program), tuple(map(str, args))
        found = _find_program(name)
        if found is None:
            raise FileNotFoundError(
                f"There is no program {name!r} to run.{_program_hint(name, words)}"
            )
        return cls((found, *words), ("--", name, *words), is_python=False)


def _find_program(name: str) -> str | None:
    """In PATH, or else beside this interpreter, whose environment need not be activated."""
    return shutil.which(name) or shutil.which(name, path=os.path.dirname(sys.executable))


def _program_hint(name: str, words: Sequence[str]) -> str:
    if re.match(r"\w+=", name):
        return f" To set a variable, use `-- env {shlex.join([name, *words])}`."
    if os.path.isfile(name):
        return f" If it is a shell script, use `-- bash {shlex.join([name, *words])}`."
    if " " in name:
        return " Leave out the quotes around the command."
    return ""


def _refuse_mistakes(name: str, words: Sequence[str]) -> None:
    path, line = Path(name), shlex.join([name, *words])
    if path.is_dir():
        if not (path / "__main__.py").is_file():
            raise FileNotFoundError(
                f"The script is the folder {name!r}, which has no __main__.py. Name a file in it."
            )
    elif not path.is_file():
        raise FileNotFoundError(
            f"The script is {name!r}, but there is no such file.{_missing_hint(name, line)}"
        )
    elif path.suffix not in (".py", ".pyc", ".ipynb"):
        _refuse_other_file(path, line)


def _missing_hint(name: str, line: str) -> str:
    if _find_program(name):
        return f" To run a command, put `--` before it: `-- {line}`."
    if re.match(r"\w+=", name):
        return " Set variables before `inbounds`."
    if os.path.isfile(f"{name}.py"):
        return f" Did you mean {name}.py?"
    if os.path.exists(package := name.partition(".")[0]) and package and name[-3:] != ".py":
        return f" For a module, use `-m {line}`."
    return ""


def _refuse_other_file(path: Path, line: str) -> None:
    with path.open("rb") as file:
        first_line = file.readline(200)

    is_foreign = first_line.startswith(b"#!") and b"python" not in first_line
    if path.suffix in _SHELL_SUFFIXES or (is_foreign and first_line.rstrip().endswith(b"sh")):
        what, remedy = "a shell script", f"Use `-- bash {line}`."
    elif is_foreign or first_line.startswith(b"\x7fELF"):
        what, remedy = "another kind of program", f"Put `--` before it: `-- {line}`."
    elif path.suffix in _DATA_SUFFIXES or (b"\0" in first_line and not zipfile.is_zipfile(path)):
        what, remedy = "a data file", "Name the script that reads it first."
    else:
        return
    raise errors.ArgumentError(
        f"The script is {str(path)!r}, which is {what}, not Python. {remedy}"
    )
