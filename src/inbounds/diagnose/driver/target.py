"""What the user asked to have run."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from inbounds._base import errors


@dataclass(frozen=True)
class Target:
    command: tuple[str, ...]  # as it would follow `python`, in any working directory
    shown: tuple[str, ...]  # as the user gave it

    @classmethod
    def file(cls, script: str | os.PathLike[str], args: Sequence[object]) -> Self:
        """Any file that exists."""
        name, path = os.fspath(script), Path(script).absolute()
        if not path.is_file():
            raise FileNotFoundError(f"`script` is {name!r}, but there is no such file.")
        words = tuple(map(str, args))
        return cls(command=(str(path), *words), shown=(name, *words))

    @classmethod
    def script(cls, script: str | os.PathLike[str], args: Sequence[object]) -> Self:
        """A file that is not known to be something other than a Python script."""
        target = cls.file(script, args)
        if Path(script).suffix == ".ipynb":
            raise errors.ArgumentError(
                f"`script` is the notebook {os.fspath(script)!r}, but a Python file was expected. "
                "Save the code with %%writefile or `jupyter nbconvert --to script`, and pass that."
            )
        return target

    @classmethod
    def module(cls, name: str | os.PathLike[str], args: Sequence[object]) -> Self:
        command = ("-m", os.fspath(name), *map(str, args))
        return cls(command=command, shown=command)
