"""A reader's computer: a folder outside the checkout, where `inbounds` is the site's wheel."""

import os
import subprocess
import sys

import nbformat

from tools.chapter import code_cells

RUN_NOTEBOOK = """
import sys, nbformat
from nbclient import NotebookClient
from nbval.kernel import CURRENT_ENV_KERNEL_NAME, NbvalKernelspecManager
from jupyter_client import KernelManager

notebook = nbformat.read(sys.argv[1], as_version=4)
notebook.cells.append(nbformat.v4.new_code_cell("import inbounds; print(inbounds.__file__)"))
manager = KernelManager(
    kernel_name=CURRENT_ENV_KERNEL_NAME, kernel_spec_manager=NbvalKernelspecManager()
)
NotebookClient(notebook, km=manager).execute(cleanup_kc=True)
nbformat.write(notebook, "ran.ipynb")
"""


class Home:
    def __init__(self, folder):
        self.folder, self.packages = folder / "My Documents", folder / "packages"
        self.folder.mkdir()
        self.packages.mkdir()
        # Of the caller's path, only what lies outside the checkout is kept.
        inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        outside = [path for path in inherited if path and not path.startswith(os.getcwd())]
        self.env = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(self.packages), *outside]),
            # pip puts the wheel in `packages`. What that needs is installed already.
            "PIP_TARGET": str(self.packages),
            "PIP_NO_DEPS": "1",
            "PIP_NO_INDEX": "1",
        }

    def run(self, *command, cwd=".", status=0, **env):
        done = subprocess.run(
            command, cwd=self.folder / cwd, env=self.env | env, capture_output=True, text=True
        )
        assert done.returncode == status, (
            f"{command}:\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
        )
        return done.stdout

    def python(self, *arguments, **options):
        return self.run(sys.executable, *arguments, **options)

    def run_notebook(self, name, cwd="."):
        """Run all its cells, and return what they printed."""
        self.python("-c", RUN_NOTEBOOK, name, cwd=cwd)
        cells = code_cells(nbformat.read(self.folder / cwd / "ran.ipynb", as_version=4))
        *texts, origin = ["".join(out.get("text", "") for out in cell.outputs) for cell in cells]
        assert origin.startswith(str(self.packages)), "it did not use the site's wheel"
        return "".join(texts)
