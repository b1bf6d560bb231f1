"""Check that each committed notebook is a recorded run, or make the latest run the recorded one.

A run stores two digests in its notebook: one of its code cells, its scripts and `lab.py`, and one
of its outputs. Prose can change freely. Anything else needs a new run.
"""

import argparse
import sys

import nbformat

from tools import runs
from tools.chapter import Chapter, named_chapters


def check(chapter: Chapter) -> bool:
    if reason := runs.recorded_run(chapter).why_not_recordable():
        remedy = f"make execute-{chapter.name} record-{chapter.name}"
        print(f"{chapter.name} is not a recorded run: {reason}. Run `{remedy}`.", file=sys.stderr)
    return reason is None


def store(chapter: Chapter) -> bool:
    own = runs.own_run(chapter)
    reason = own.why_not_recordable() if own else "`make execute` has not run it"
    if reason:
        print(f"{chapter.name} was not recorded: {reason}.", file=sys.stderr)
    elif run := runs.complete_own_run(chapter):
        run.notebook.metadata.pop(runs.PARAMETERS, None)
        chapter.path.write_text(nbformat.writes(run.notebook) + "\n", encoding="utf-8")
        print(f"{chapter.name} is recorded.")
    return reason is None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the chapters (default: all)")
    parser.add_argument("--store", action="store_true", help="record the latest run")
    args = parser.parse_args()
    done = [(store if args.store else check)(chapter) for chapter in named_chapters(args.names)]
    return int(not all(done))


if __name__ == "__main__":
    sys.exit(main())
