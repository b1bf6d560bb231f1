"""`inbounds diagnose`."""

import argparse
import signal
import sys
from pathlib import Path
from typing import Any

from inbounds._base.errors import ArgumentError
from inbounds._base.systems import ENDINGS
from inbounds.diagnose.diagnosis import SECONDS, SKIPPABLE, TIMEOUT, diagnose
from inbounds.frontends import files, targets

NAME = "diagnose"
PURPOSE = "name the offending tensor in a script, by running it several times"
EPILOG = (
    "Exits with 0 if nothing was found, 1 for a finding, 2 if the script could not be run or "
    "failed for another reason, and 3 under --strict if anything was left out."
)


def add_options(parser: argparse.ArgumentParser) -> None:
    targets.add_to(parser)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the report as JSON")
    parser.add_argument(
        "--html", type=Path, metavar="FILE", help="also write it as a page, with the tensor drawn"
    )
    parser.add_argument(
        "--strict", action="store_true", help="fail if anything was unchecked or cut short"
    )
    add_search_options(parser)


def add_search_options(parser: argparse.ArgumentParser) -> None:
    """Those that `%%diagnose` has too."""
    parser.add_argument(
        "--seconds",
        type=float,
        default=SECONDS,
        help="stop each run this long after it began to use the GPU (default: %(default)g)",
    )
    parser.add_argument("--steps", type=int, help="stop each run after this many optimizer steps")
    parser.add_argument(
        "--timeout",
        type=float,
        default=TIMEOUT,
        help="stop each run this long after it started (default: %(default)g)",
    )
    parser.add_argument(
        "--skip",
        action="append",
        default=[],
        choices=SKIPPABLE,
        help="leave a detector out",
    )
    parser.add_argument(
        "--follow",
        type=float,
        metavar="SECONDS",
        help="how long to follow a long script at full speed, to its failure; 0 for not at all, "
        "inf for no limit (default: as --timeout)",
    )
    files.add_writable(parser)
    parser.add_argument(
        "--repro",
        metavar="DIR",
        help="write a short script and its tensors, which fail in the same way by themselves",
    )


def search_options(options: argparse.Namespace) -> dict[str, Any]:
    """As `diagnose` takes them."""
    names = ("seconds", "steps", "timeout", "skip", "follow", "writable", "repro")
    return {name: getattr(options, name) for name in names}


def execute(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    target = targets.read(parser, options)
    for flag, file in (("--json", options.json), ("--html", options.html)):
        if file:
            files.refuse_bad_destination(parser, flag, file)
    if options.json and options.html and options.json.resolve() == options.html.resolve():
        parser.error(f"--json and --html both name {options.json}")
    _exit_cleanly_on_signals()

    try:
        report = diagnose(
            *target,
            module=options.module,
            command=targets.is_command(options),
            strict=options.strict,
            **search_options(options),
        )
    except (FileNotFoundError, PermissionError, ArgumentError) as error:
        parser.error(str(error))
    except KeyboardInterrupt:
        print("inbounds: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT

    print(f"\n{report}")
    if options.json:
        options.json.write_text(report.to_json(), encoding="utf-8")
    if options.html:
        options.html.write_text(report.to_html(), encoding="utf-8")
    return report.exit_code


def _exit_cleanly_on_signals() -> None:
    """Leave through the `finally` that ends the script's process."""
    for ending in ENDINGS:
        if signal.getsignal(ending) is signal.SIG_DFL:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
