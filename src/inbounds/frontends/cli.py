"""The `inbounds` command. Building its parser must not import torch."""

import argparse
import sys
from collections.abc import Sequence

from inbounds import __version__
from inbounds.frontends import diagnose, doctor, run, targets

# Each has a NAME, a PURPOSE and an EPILOG, and the functions `add_options` and `execute`.
COMMANDS = {command.NAME: command for command in (diagnose, run, doctor)}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="inbounds", description="Find and fix offending tensors.")
    parser.add_argument("--version", action="version", version=f"inbounds {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        subparser = subparsers.add_parser(
            name,
            help=command.PURPOSE,
            description=f"{command.PURPOSE[0].upper()}{command.PURPOSE[1:]}.",
            epilog=command.EPILOG,
            allow_abbrev=False,
        )
        command.add_options(subparser)

    words = list(sys.argv[1:] if arguments is None else arguments)
    options = parser.parse_args(targets.with_module_apart(parser, words))
    return COMMANDS[options.command].execute(subparsers.choices[options.command], options)
