"""A chapter: a notebook, and the folder of scripts that has its name."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import nbformat
from nbformat import NotebookNode

ROOT = Path(__file__).resolve().parents[1]
SCRIPT_SUFFIXES = (".py", ".c", ".cpp", ".cu", ".h")


@dataclass(frozen=True)
class Chapter:
    path: Path

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def helper(self) -> Path:
        return self.path.with_name("lab.py")

    @property
    def own_run_path(self) -> Path:
        """Where `make execute` leaves its run."""
        return self.path.parents[1] / "_build" / "runs" / self.path.name

    def read(self) -> NotebookNode:
        return read_notebook(self.path)

    def further_helpers(self) -> list[Path]:
        """Those that only some chapters use."""
        return sorted(self.path.parent.glob("lab_*.py"))

    def own_scripts(self) -> list[Path]:
        files = self.path.with_suffix("").rglob("*")
        return sorted(
            file
            for file in files
            if file.suffix in SCRIPT_SUFFIXES and ".ipynb_checkpoints" not in file.parts
        )

    def scripts(self) -> list[Path]:
        """Its own scripts, and each other chapter's and each further helper that its code names."""
        code = [cell.source for cell in code_cells(self.read())]
        code += map(read_text, self.own_scripts())
        others = [Chapter(path) for path in sorted(self.path.parent.glob("*.ipynb"))]
        used = [other for other in others if other == self or other.name in "\n".join(code)]
        helpers = [file for file in self.further_helpers() if file.stem in "\n".join(code)]
        return [script for chapter in used for script in chapter.own_scripts()] + helpers

    def label(self, script: Path) -> str:
        """A script's path from the chapters' folder."""
        return script.relative_to(self.path.parent).as_posix()

    def code_digest(self) -> str:
        """It changes when anything that a run executes does, apart from the package."""
        code = [cell.source for cell in code_cells(self.read())]
        files = [*self.scripts(), self.helper]
        return digest(code + [[self.label(file), read_text(file)] for file in files])


def all_chapters() -> list[Chapter]:
    return [Chapter(path) for path in sorted((ROOT / "chapters").glob("*.ipynb"))]


def named_chapters(names: list[str]) -> list[Chapter]:
    """The chapters that a command line names, or all of them if it names none."""
    known = {chapter.name: chapter for chapter in all_chapters()}
    for name in names:
        if Path(name).stem not in known:
            raise SystemExit(f"There is no chapter {name!r}. There are: {', '.join(known)}.")
    return [known[Path(name).stem] for name in names or known]


def code_cells(notebook: NotebookNode) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def read_text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig")


def read_notebook(path: Path) -> NotebookNode:
    try:
        return nbformat.reads(read_text(path), as_version=4)
    except ValueError as error:
        raise SystemExit(f"{path} cannot be read as a notebook: {error}") from None
