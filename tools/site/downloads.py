"""What a reader takes home: the wheel, the source archive, and an archive for each chapter."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import nbformat
from sphinx.application import Sphinx
from sphinx.errors import ExtensionError

import inbounds
from tools.chapter import ROOT, Chapter, all_chapters
from tools.site import address
from tools.site.plain import plain_notebook

WHEEL = f"inbounds-{inbounds.__version__}-py3-none-any.whl"
SOURCE = f"inbounds-{inbounds.__version__}.tar.gz"
REQUIREMENT = f"./{WHEEL}[chapters]"
ENVIRONMENT = "Use a new virtual environment (about 6 GB): pip replaces a torch older than 2.11."


def archive_name(chapter: Chapter) -> str:
    return f"{chapter.name}.zip"


def commands(chapter: Chapter) -> str:
    """What to type in the folder that the archive unpacks to."""
    return f'pip install "{REQUIREMENT}" jupyterlab\njupyter lab {chapter.path.name}'


def read_me(chapter: Chapter) -> str:
    return f"""\
# A chapter of The Offending Tensor

You need Linux, Python 3.11 or later with its headers, and a C compiler.
{ENVIRONMENT}

In this folder, run:

```console
{commands(chapter)}
```

Then choose "Run All Cells". Without an NVIDIA GPU, the cells that need one say so and the rest run.

The wheel is the book's package, `inbounds`. `lab.py` is the book's helper, and the folders hold the
scripts that the notebook runs.
"""


def build_package(folder: Path) -> None:
    """The wheel is built from the source archive, so each is known to be whole."""
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT]
    built = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if built.returncode:
        raise ExtensionError(f"The package did not build:\n{built.stdout[-3000:]}")


def write_archive(chapter: Chapter, folder: Path) -> None:
    files = {chapter.label(script): script for script in (chapter.helper, *chapter.scripts())}
    files |= {WHEEL: folder / WHEEL, "LICENSE": ROOT / "LICENSE"}
    texts = {
        chapter.path.name: nbformat.writes(plain_notebook(chapter)),
        "README.md": read_me(chapter),
    }
    with zipfile.ZipFile(folder / archive_name(chapter), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in (texts | files).items():
            data = content.read_bytes() if isinstance(content, Path) else content
            archive.writestr(f"{chapter.name}/{name}", data)


def write_colab_notebook(chapter: Chapter, folder: Path) -> None:
    """Colab opens a notebook alone, so this one begins by fetching the rest of its archive."""
    set_up = f"""\
# For the whole chapter, first choose a GPU under Runtime > Change runtime type.
import shutil
import urllib.request

url = "{address.site_url()}/downloads/{archive_name(chapter)}"
shutil.unpack_archive(urllib.request.urlretrieve(url)[0], format="zip")
%cd {chapter.name}
%pip install --quiet "{REQUIREMENT}"\
"""
    notebook = plain_notebook(chapter)
    notebook.cells.insert(1, nbformat.v4.new_code_cell(set_up))
    notebook.metadata.accelerator = "GPU"
    nbformat.write(notebook, folder / chapter.path.name)


def write_all(app: Sphinx, error: Exception | None) -> None:
    if error:
        return
    downloads, colab = app.outdir / "downloads", app.outdir.parent / "colab"
    for folder in (downloads, colab):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    build_package(downloads)
    for chapter in all_chapters():
        write_archive(chapter, downloads)
        if address.colab_url(chapter.path.name):
            write_colab_notebook(chapter, colab)
