"""What happened in a run of a chapter, and which run the site and nbval use.

A chapter has up to two runs. The *recorded* run is the outputs in the committed notebook. The
reader's *own* run is what `make execute` left under `_build`. As a command, this sums up the own
runs.
"""

import re
import sys
from dataclasses import dataclass

from nbformat import NotebookNode

from chapters import lab
from tools.chapter import Chapter, code_cells, digest, named_chapters, read_notebook

DIGESTS = "recorded_run"  # in a notebook's metadata, once it has run to its end
PARAMETERS = "run_parameters"  # there too: the code that papermill added to set parameters


@dataclass(frozen=True)
class Run:
    chapter: Chapter
    notebook: NotebookNode

    @property
    def text(self) -> str:
        outputs = [output for cell in code_cells(self.notebook) for output in cell.outputs]
        return "".join(output.get("text", "") for output in outputs)

    def said(self, marker: str) -> list[str]:
        """The rest of each output line that begins with these words."""
        return re.findall(rf"^{re.escape(marker)} +(.*?)\.?$", self.text, re.MULTILINE)

    def digests(self) -> dict[str, str]:
        outputs = [cell.outputs for cell in code_cells(self.notebook)]
        return {"code": self.chapter.code_digest(), "outputs": digest(outputs)}

    def why_incomplete(self) -> str | None:
        """Why this is not a whole run of the chapter's present code, if it is not."""
        stored, current = self.notebook.metadata.get(DIGESTS), self.digests()
        if stored is None:
            return "it has not run to its end"
        if stored["code"] != current["code"]:
            return "its code cells or scripts have changed since it ran"
        if stored["outputs"] != current["outputs"]:
            return "its outputs have changed since it ran"
        if needs := self.said(lab.NOT_RUN):
            cells = "1 cell" if len(needs) == 1 else f"{len(needs)} cells"
            return f"{cells} could not run ({', '.join(sorted(set(needs)))})"
        return None

    def why_not_recordable(self) -> str | None:
        """The run that is committed must be the best that the chapter can give."""
        if reason := self.why_incomplete():
            return reason
        if libraries := self.said(lab.RECONSTRUCTED):
            return f"it ran on our reconstruction of {libraries[0]}"
        if needs := self.said(lab.LEFT_OUT):
            return f"it left out a part that {needs[0]}"
        for line in self.text.splitlines():
            if lab.without_paths(line) != line:
                return f"an output names a folder, which `lab.without_paths` removes: {line!r}"
        return None

    def describe(self) -> str:
        """Where it ran and on what, such as "on NVIDIA H100 with torch 2.11, using the real X"."""
        gpu, version = (next(iter(self.said(row)), "none") for row in ("GPU", "torch"))
        words = "with no GPU" if gpu == "none" else f"on {gpu}"
        if version != "none":
            words += f" and torch {version}"
        used = [f"the real {title}" for title in self.said(lab.REAL)]
        for title in self.said(lab.RECONSTRUCTED):
            used.append(f"our reconstruction of {title.partition(', because')[0]}")
        return f"{words}, using {' and '.join(used)}" if used else words


def recorded_run(chapter: Chapter) -> Run:
    return Run(chapter, chapter.read())


def own_run(chapter: Chapter) -> Run | None:
    path = chapter.own_run_path
    return Run(chapter, read_notebook(path)) if path.exists() else None


def complete_own_run(chapter: Chapter) -> Run | None:
    """The reader's run, if it is complete, amid the chapter's present prose."""
    run = own_run(chapter)
    if run is None or run.why_incomplete():
        return None
    notebook = chapter.read()
    for cell, ran in zip(code_cells(notebook), code_cells(run.notebook), strict=True):
        cell.outputs, cell.execution_count = ran.outputs, ran.execution_count
    for key in (DIGESTS, PARAMETERS, "language_info"):
        if key in run.notebook.metadata:
            notebook.metadata[key] = run.notebook.metadata[key]
    return Run(chapter, notebook)


def shown_notebook(chapter: Chapter) -> NotebookNode:
    """The reader's own run if it is complete, and otherwise the recorded one."""
    notebook = (complete_own_run(chapter) or recorded_run(chapter)).notebook
    if parameters := notebook.metadata.pop(PARAMETERS, None):
        for cell in code_cells(notebook):
            if "parameters" in cell.metadata.get("tags", ()):
                cell.source += f"\n\n{parameters}"
    return notebook


def summarise(chapters: list[Chapter]) -> int:
    """Print a line for each chapter's own run, then a count. Returns 1 if any of them failed."""
    complete = failed = 0
    for chapter in chapters:
        run = own_run(chapter)
        if run is None:
            print(f"{chapter.name}: not run.")
        elif DIGESTS not in run.notebook.metadata:
            print(f"{chapter.name}: FAILED. See _build/runs/{chapter.path.name}.")
            failed += 1
        elif reason := run.why_incomplete():
            print(f"{chapter.name}: {reason}. The site shows the recorded run.")
        else:
            print(f"{chapter.name}: complete, {run.describe()}.")
            complete += 1
    print(f"{complete} of {len(chapters)} chapters complete")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(summarise(named_chapters(sys.argv[1:])))
