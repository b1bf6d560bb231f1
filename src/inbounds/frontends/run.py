"""`inbounds run`."""

import argparse
from typing import NoReturn

from inbounds._base.systems import become
from inbounds.frontends import targets

NAME = "run"
PURPOSE = "run a script with inbounds.patch() applied, in its child processes too"
EPILOG = "Exits as the script does."


def add_options(parser: argparse.ArgumentParser) -> None:
    targets.add_to(parser)
    parser.add_argument(
        "--deterministic",
        action="store_true",
        help="also turn PyTorch's deterministic flags on, and keep them on",
    )
    add_seed(parser)
    parser.add_argument(
        "--summary", action="store_true", help="at the end, say which routes took calls"
    )


def add_seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seed",
        type=_seed,
        metavar="N",
        help="seed Python, its hashing, NumPy and torch. Each rank and worker gets its own from N",
    )


def _seed(text: str) -> int:
    if not (text.isdecimal() and int(text) < 2**32):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to {2**32 - 1}")
    return int(text)


def execute(parser: argparse.ArgumentParser, options: argparse.Namespace) -> NoReturn:
    """This process becomes the script's, so signals and the exit status need no passing on."""
    argv = _command_line(parser, options)

    from inbounds.patching import startup  # the other commands need none of `patching`

    variables = startup.environment(options.deterministic, options.seed, options.summary)
    become(argv, variables)


def _command_line(parser: argparse.ArgumentParser, options: argparse.Namespace) -> list[str]:
    """A script keeps the name that it was given, for `sys.argv[0]`."""
    target = targets.target(parser, options)
    if target.is_python and not options.module and target.argv[2:] == target.shown[1:]:
        return [target.argv[0], "--", *target.shown]
    return list(target.argv)
