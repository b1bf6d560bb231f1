"""`inbounds run`."""

import argparse
import os
import sys
from typing import NoReturn

from inbounds.frontends import targets

NAME = "run"
PURPOSE = "run a script with inbounds.patch() applied, in its child processes too"
EPILOG = "Exits as the script does."


def add_options(parser: argparse.ArgumentParser) -> None:
    targets.add_to(parser)
    parser.add_argument(
        "--deterministic",
        action="store_true",
        help="also set PyTorch's and cuBLAS's own flags. Seeding is left to the script",
    )


def execute(parser: argparse.ArgumentParser, options: argparse.Namespace) -> NoReturn:
    """This process becomes the script's, so signals and the exit status need no passing on."""
    target = targets.read(parser, options)

    from inbounds.patching import startup  # the other commands need none of `patching`

    python = [sys.executable, "-m" if options.module else "--", *target]
    os.execve(sys.executable, python, startup.environment(options.deterministic))
