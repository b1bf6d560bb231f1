"""The `inbounds` command."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from inbounds import __version__
from inbounds._base.errors import ArgumentError
from inbounds.diagnose import inquiry
from inbounds.patching import startup


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="inbounds", description="Find and fix offending tensors.")
    parser.add_argument("--version", action="version", version=f"inbounds {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    diagnose = _command(
        commands, "diagnose", "name the offending tensor in a script, by running it several times",
        "Exits with 0 if nothing was found, 1 for a finding, and 2 if the script could not be run "
        "or failed for another reason.",
    )  # fmt: skip
    diagnose.add_argument("--json", type=Path, metavar="FILE", help="also write the report as JSON")
    diagnose.add_argument(
        "--seconds", type=float, default=inquiry.SECONDS,
        help="stop each run this long after it began to use the GPU (default: %(default)g)",
    )  # fmt: skip
    diagnose.add_argument("--steps", type=int, help="stop each run after this many optimizer steps")
    diagnose.add_argument(
        "--timeout", type=float, default=inquiry.TIMEOUT,
        help="stop each run this long after it started (default: %(default)g)",
    )  # fmt: skip
    diagnose.add_argument(
        "--skip",
        action="append",
        default=[],
        choices=inquiry.SKIPPABLE,
        help="leave a detector out",
    )
    run = _command(
        commands, "run", "run a script with inbounds.patch() applied, in its child processes too",
        "Exits as the script does.",
    )  # fmt: skip
    run.add_argument(
        "--deterministic", action="store_true",
        help="also set PyTorch's and cuBLAS's own flags. Seeding is left to the script",
    )  # fmt: skip

    words = list(sys.argv[1:] if arguments is None else arguments)
    options = parser.parse_args(_with_module_apart(parser, words))
    chosen = commands.choices[options.command]
    target = options.target[1:] if options.target[:1] == ["--"] else options.target
    if not target:
        chosen.error("name a script, or a module after -m")
    _mention_misplaced(chosen, options, target[1:])
    if options.command == "run":
        python = [sys.executable, "-m" if options.module else "--", *target]
        os.execve(sys.executable, python, startup.environment(options.deterministic))
    return _diagnose(chosen, options, target)


def _command(
    commands: argparse._SubParsersAction, name: str, purpose: str, epilog: str
) -> argparse.ArgumentParser:
    parser = commands.add_parser(
        name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.", epilog=epilog,
        usage="%(prog)s [options] (script.py | -m module) [args]", allow_abbrev=False,
    )  # fmt: skip
    parser.add_argument("-m", dest="module", action="store_true", help="run a module, not a file")
    parser.add_argument("target", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def _with_module_apart(parser: argparse.ArgumentParser, words: list[str]) -> list[str]:
    """Read `-mname` as Python does. After the script's name, such a word is the script's own."""
    for i, word in enumerate(words):
        if word.startswith("-m") and word != "-m" and not parser.parse_args(words[:i]).target:
            return [*words[:i], "-m", word[2:], *words[i + 1 :]]
    return words


def _mention_misplaced(
    parser: argparse.ArgumentParser, options: argparse.Namespace, passed_on: list[str]
) -> None:
    """One of our options would otherwise do nothing, in silence, if it is put after the script."""
    flags = {word.partition("=")[0] for word in passed_on}
    for name, value in vars(options).items():
        is_option = name not in ("command", "module", "target")
        if is_option and f"--{name}" in flags and value == parser.get_default(name):
            print(
                f"inbounds: --{name} goes to the script. To give it to inbounds, put it first.",
                file=sys.stderr, flush=True,
            )  # fmt: skip


def _diagnose(
    parser: argparse.ArgumentParser, options: argparse.Namespace, target: list[str]
) -> int:
    if file := options.json:  # find out now, not after minutes of work
        if file.is_dir() or not os.access(file if file.exists() else file.parent, os.W_OK):
            parser.error(f"--json: cannot write {file}")
        if file.suffix == ".py":
            parser.error(f"--json would overwrite {file}. Name the report first, then the script")
    for ending in (signal.SIGTERM, signal.SIGHUP):  # leave through `finally`, which ends the run
        if signal.getsignal(ending) is signal.SIG_DFL:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        report = inquiry.diagnose(
            *target, module=options.module, seconds=options.seconds, steps=options.steps,
            timeout=options.timeout, skip=options.skip,
        )  # fmt: skip
    except (FileNotFoundError, ArgumentError) as error:
        parser.error(str(error))
    except KeyboardInterrupt:
        print("inbounds: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    print(f"\n{report}")
    if options.json:
        options.json.write_text(report.to_json(), encoding="utf-8")
    return report.exit_code
