"""Run chapters through papermill. The runs go to `_build/runs`, and no tracked file changes."""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import nbformat
import papermill
import torch
from ipykernel.kernelspec import write_kernel_spec
from nbclient.exceptions import CellTimeoutError, DeadKernelError
from nbformat import NotebookNode

from tools import runs
from tools.chapter import Chapter, code_cells, named_chapters, read_notebook
from tools.kernel import private_sockets

NO_GPU = "No CUDA GPU: cells that need one are skipped, so the site keeps those recorded runs."
CELL_SECONDS = 1200
CORES_PER_CHAPTER, GPU_BYTES_PER_CHAPTER = 4, 8 * 2**30


def run_with_papermill(chapter: Chapter, library: str) -> None:
    """Use this interpreter, whichever kernels the user has installed."""
    notebook = chapter.read()
    for key in (runs.DIGESTS, runs.PARAMETERS):
        notebook.metadata.pop(key, None)
    has_choice = any(
        "parameters" in cell.metadata.get("tags", ()) and "library" in cell.source
        for cell in code_cells(notebook)
    )
    with tempfile.TemporaryDirectory() as folder, private_sockets() as config:
        write_kernel_spec(Path(folder) / "kernels" / "python3")
        os.environ["JUPYTER_PATH"] = folder
        nbformat.write(notebook, chapter.own_run_path)
        papermill.execute_notebook(
            chapter.own_run_path,
            chapter.own_run_path,
            parameters={"library": library} if has_choice and library != "auto" else None,
            kernel_name="python3",
            cwd=chapter.path.parent,
            progress_bar=False,
            execution_timeout=CELL_SECONDS,
            config=config,
        )


def tidy(notebook: NotebookNode) -> None:
    """Give the run the chapter's own cells, and join text that arrived in pieces.

    Warnings go to the terminal instead. They describe one installation, and name its paths.
    """
    for cell in code_cells(notebook):
        if "injected-parameters" in cell.metadata.get("tags", ()):
            notebook.metadata[runs.PARAMETERS] = cell.source.strip()
            notebook.cells.remove(cell)
        outputs: list[NotebookNode] = []
        for output in cell.outputs:
            if output.get("name") == "stderr":
                print(output.text, end="", file=sys.stderr)
            elif outputs and "text" in output and outputs[-1].get("name") == output.name:
                outputs[-1].text += output.text
            else:
                outputs.append(output)
        cell.outputs = outputs


def execute(chapter: Chapter, library: str = "auto") -> None:
    print(f"Running {chapter.name}", flush=True)
    chapter.own_run_path.parent.mkdir(parents=True, exist_ok=True)
    started, code = time.monotonic(), chapter.code_digest()
    try:
        run_with_papermill(chapter, library)
    except (papermill.PapermillExecutionError, CellTimeoutError, DeadKernelError) as error:
        print(f"{chapter.name} failed: {error}", file=sys.stderr, flush=True)
        return

    notebook = read_notebook(chapter.own_run_path)
    tidy(notebook)
    # The code may have been edited while it ran, so its digest is the one from the start.
    notebook.metadata[runs.DIGESTS] = runs.Run(chapter, notebook).digests() | {"code": code}
    nbformat.write(notebook, chapter.own_run_path)
    print(f"{chapter.name} took {time.monotonic() - started:.0f} s", flush=True)


def chapters_at_a_time() -> int:
    """Each chapter starts several processes, and each process takes some of the GPU's memory."""
    jobs = (os.cpu_count() or 1) // CORES_PER_CHAPTER
    if torch.cuda.is_available():
        jobs = min(jobs, torch.cuda.get_device_properties(0).total_memory // GPU_BYTES_PER_CHAPTER)
    return max(jobs, 1)


def main() -> int:
    parser = argparse.ArgumentParser(prog="make execute", description=__doc__)
    parser.add_argument("names", nargs="*", help="the chapters to run (default: all)")
    parser.add_argument("--library", choices=["auto", "real", "reconstruction"], default="auto")
    parser.add_argument("--jobs", type=int, help="how many chapters run at a time")
    args = parser.parse_args()
    if args.jobs is not None and args.jobs < 1:
        parser.error("JOBS must be at least 1")

    chapters = named_chapters(args.names)
    if not torch.cuda.is_available():
        print(NO_GPU, flush=True)
    for chapter in chapters:  # so that an interrupted command leaves no older run behind
        chapter.own_run_path.unlink(missing_ok=True)
    alone = [chapter for chapter in chapters if chapter.read().metadata.get("runs_alone")]
    together = [chapter for chapter in chapters if chapter not in alone]
    # Processes and not threads, since papermill changes the working directory.
    jobs, context = args.jobs or chapters_at_a_time(), multiprocessing.get_context("fork")
    try:
        with ProcessPoolExecutor(jobs, context) as pool:
            list(pool.map(partial(execute, library=args.library), together))
        for chapter in alone:
            execute(chapter, args.library)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return runs.summarise(chapters)


if __name__ == "__main__":
    sys.exit(main())
