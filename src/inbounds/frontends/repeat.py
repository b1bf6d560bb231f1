"""`inbounds repeat`."""

import argparse
import sys
from pathlib import Path

from inbounds._base.errors import ArgumentError
from inbounds.frontends import files, targets
from inbounds.frontends.run import add_seed

NAME = "repeat"
PURPOSE = "run a script twice in deterministic mode, and compare the bits of every step"
EPILOG = (
    "Exits with 0 if the runs are identical, 1 if they differ, and 2 if they could not be compared."
)


def add_options(parser: argparse.ArgumentParser) -> None:
    targets.add_to(parser)
    add_seed(parser)
    parser.add_argument(
        "--steps", type=int, metavar="N", help="stop after this many (default: run to the end)"
    )
    records = parser.add_mutually_exclusive_group()
    records.add_argument(
        "--save", type=Path, metavar="FILE", help="if the runs are identical, keep a record of them"
    )
    records.add_argument(
        "--against", type=Path, metavar="FILE", help="run once, and compare with that record"
    )
    files.add_writable(parser)


def execute(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    target = targets.target(parser, options)
    if options.steps is not None and options.steps < 1:
        parser.error(f"--steps is {options.steps}. Pass 1 or more")
    if options.save:
        files.refuse_bad_destination(parser, "--save", options.save)

    # The other commands need none of these.
    from inbounds._base.workspace.folder import opened
    from inbounds.repeat import check, record

    try:
        saved = options.against and record.load(options.against)
    except (OSError, ValueError) as error:
        parser.error(f"--against: {error}")

    try:
        with opened(options.writable) as space:
            print(space.notice(), file=sys.stderr, flush=True)
            arguments = (target, space, options.seed, options.steps)
            verdict = check.against(saved, *arguments) if saved else check.twice(*arguments)
    except ArgumentError as error:
        parser.error(str(error))
    except KeyboardInterrupt:
        return check.INTERRUPTED

    print(verdict.text)
    if options.save and verdict.record:
        record.save(verdict.record, options.save, verdict.steps)
        print(f"The record is in {options.save}.")
    elif options.save:
        print(f"{options.save} was not written.")
    return verdict.status
