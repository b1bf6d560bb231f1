"""Options that name files, which the commands that rerun a script share."""

import argparse
import os
from pathlib import Path


def add_writable(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--writable",
        action="append",
        default=[],
        metavar="PATH",
        help="let the script really change this file or folder",
    )


def refuse_bad_destination(parser: argparse.ArgumentParser, flag: str, file: Path) -> None:
    """Find out now, not after minutes of work."""
    if file.is_dir() or not os.access(file if file.exists() else file.parent, os.W_OK):
        parser.error(f"{flag}: cannot write {file}")
    if file.suffix in (".py", ".ipynb"):
        parser.error(
            f"{flag} would overwrite {file}. Name the file to write first, then the script"
        )
