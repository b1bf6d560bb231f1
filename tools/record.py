"""Tie a chapter's committed outputs to the code that produced them.

A complete run stores two digests in the notebook: one of its code cells, its scripts and `lab.py`,
and one of its outputs. Prose can change freely. Anything else needs a new run.
"""

import hashlib
import json
import sys
from pathlib import Path

import nbformat
from nbformat import NotebookNode

KEY = "recorded_run"


def code_cells(notebook: NotebookNode) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def digests(notebook: NotebookNode, path: Path) -> dict[str, str]:
    scripts = [*sorted(path.with_suffix("").glob("*.py")), *path.parent.glob("lab.py")]
    code = [cell.source for cell in code_cells(notebook)]
    code += [f"{script.name}\n{script.read_text(encoding='utf-8')}" for script in scripts]
    parts = {"code": code, "outputs": [cell.outputs for cell in code_cells(notebook)]}
    return {
        name: hashlib.sha256(json.dumps(part, sort_keys=True).encode()).hexdigest()
        for name, part in parts.items()
    }


def problem(path: Path) -> str | None:
    """Why this notebook is not its recorded run, if it is not."""
    notebook = nbformat.read(path, as_version=4)
    recorded, current = notebook.metadata.get(KEY), digests(notebook, path)
    if recorded is None:
        return "it has no recorded run"
    if recorded["code"] != current["code"]:
        return "its code cells or scripts have changed since its recorded run"
    if recorded["outputs"] != current["outputs"]:
        return "its outputs are not those of its recorded run"
    return None


def main(paths: list[str]) -> int:
    problems = {path: found for path in map(Path, paths) if (found := problem(path))}
    for path, found in problems.items():
        print(f"{path}: {found}. Run `make execute-{path.stem}` on a GPU.", file=sys.stderr)
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
